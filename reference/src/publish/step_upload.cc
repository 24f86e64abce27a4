#include "publish/step_upload.h"

#include "base/fail.h"
#include "chain/planner.h"
#include "transfer/edge_writer.h"

namespace pulsepack {
namespace {

void check_base(const ParentStep& parent, const EncodeResult& encoded, Checkpoint* local, Workers& workers) {
  if (const auto wrong = first_wrong_base_item(parent.contents, encoded, local, workers)) {
    fail(ErrorClass::wrong_base,
         "{} of the base is not as step {} has it; give that step as --base, or leave --base out",
         parent.contents.layout->describe(*wrong), number_of(parent.record.step));
  }
}

std::shared_ptr<const Layout> shared_layout(const StepUpload& upload) {
  if (upload.parent != nullptr && *upload.parent->contents.layout == upload.target.layout())
    return upload.parent->contents.layout;
  return std::make_shared<const Layout>(upload.target.layout());
}

// `base` is empty for an anchor.
UploadedStep upload_step(const StepUpload& upload, std::optional<DeltaBase> base, Checkpoint* local,
                         Attempt& attempt) {
  PackJob job{upload.manifest.step, std::move(base), local};
  Edge edge{.block_count = upload.target.layout().block_count()};
  if (job.base) {
    job.check = [&](const EncodeResult& encoded) {
      check_base(*upload.parent, encoded, local, upload.workers);
    };
    edge.base = job.base->manifest;
    edge.base_block_count = job.base->block_count;
    edge.spans = job.base->spans;
  }
  PackedBlocks packed = upload.target.pack_blocks(job, attempt);
  edge.packs = std::move(packed.packs);
  StepContents contents =
      write_contents(attempt, upload.manifest, shared_layout(upload), std::move(packed.encoded.items),
                     upload.parent != nullptr ? &upload.parent->contents : nullptr);
  edge.target = contents.ref.sha256;
  return {std::move(contents), EdgeWriter(attempt, job.kind(), job.step)
                                   .write_root(edge, job.base ? upload.parent->record.serial : kNoBase)};
}

DeltaBase parent_as_base(const StepUpload& upload, std::vector<Hop> path) {
  const Layout& layout = *upload.parent->contents.layout;
  return {upload.parent->record.manifest.sha256, layout.block_count(),
          match_blocks(layout, kept_items(layout, upload.parent->record), upload.target.layout()),
          std::move(path)};
}

}  // namespace

UploadedStep StepUpload::as_anchor(Attempt& attempt) const {
  return upload_step(*this, std::nullopt, nullptr, attempt);
}

UploadedStep StepUpload::as_delta_from(Checkpoint& base, Attempt& attempt) const {
  if (base.layout().tensors() != parent->contents.layout->tensors()) {
    fail(ErrorClass::wrong_base,
         "the base has other tensors than step {}; give that step as --base, or leave --base out",
         number_of(parent->record.step));
  }
  return upload_step(*this, parent_as_base(*this, {}), &base, attempt);
}

UploadedStep StepUpload::as_delta_from(const ChainView& view, Attempt& attempt) const {
  return upload_step(*this, parent_as_base(*this, plan_path(view, {parent->record.serial}).value().hops),
                     nullptr, attempt);
}

EdgeRecord upload_anchor(StepSource& source, const StepContents& contents, Attempt& attempt) {
  PackJob job{contents.manifest.step};
  job.check = [&](const EncodeResult& encoded) {
    if (encoded.items != contents.items)
      fail(ErrorClass::bad_checkpoint, "the checkpoint changed after its delta was made");
  };
  const Edge edge{.target = contents.ref.sha256,
                  .block_count = contents.layout->block_count(),
                  .packs = source.pack_blocks(job, attempt).packs};
  return EdgeWriter(attempt, job.kind(), job.step).write_root(edge, kNoBase);
}

}  // namespace pulsepack

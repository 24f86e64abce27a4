#include "publish/step_upload.h"

#include "base/fail.h"
#include "chain/planner.h"
#include "transfer/edge_writer.h"
#include "transfer/encode_blocks.h"
#include "transfer/replay.h"

namespace pulsepack {
namespace {

EncodeResult encode_into(EdgeWriter& writer, Checkpoint& target, const Spans& spans, BlockSource* base,
                         const EncodingOptions& encoding, Workers& workers) {
  EncodeResult result =
      encode_blocks({target.layout(), all_items(target.layout()), target, spans, base}, encoding, workers,
                    [&](const CodedBlock& coded, ByteView payload) { writer.add(coded, payload); });
  target.check_unchanged();
  return result;
}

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

// `base` goes by the numbers of the target's blocks, and is null for an anchor.
UploadedStep upload_step(const StepUpload& upload, const Spans& spans, BlockSource* base, Checkpoint* local,
                         Attempt& attempt) {
  EdgeWriter writer(attempt, base != nullptr ? ObjectKind::delta : ObjectKind::anchor, upload.manifest.step);
  EncodeResult encoded = encode_into(writer, upload.target, spans, base, upload.encoding, upload.workers);
  Edge edge{.block_count = upload.target.layout().block_count(), .spans = spans};
  if (base != nullptr) {
    check_base(*upload.parent, encoded, local, upload.workers);
    edge.base = upload.parent->record.manifest.sha256;
    edge.base_block_count = upload.parent->contents.layout->block_count();
  }
  edge.packs = writer.finish_packs();
  StepContents contents =
      write_contents(attempt, upload.manifest, shared_layout(upload), std::move(encoded.items),
                     upload.parent != nullptr ? &upload.parent->contents : nullptr);
  edge.target = contents.ref.sha256;
  return {std::move(contents),
          writer.write_root(edge, base != nullptr ? upload.parent->record.serial : kNoBase)};
}

Spans match_parent(const StepUpload& upload) {
  const Layout& layout = *upload.parent->contents.layout;
  return match_blocks(layout, kept_items(layout, upload.parent->record), upload.target.layout());
}

}  // namespace

UploadedStep StepUpload::as_anchor(Attempt& attempt) const {
  return upload_step(*this, {}, nullptr, nullptr, attempt);
}

UploadedStep StepUpload::as_delta_from(Checkpoint& base, Attempt& attempt) const {
  if (base.layout().tensors() != parent->contents.layout->tensors()) {
    fail(ErrorClass::wrong_base,
         "the base has other tensors than step {}; give that step as --base, or leave --base out",
         number_of(parent->record.step));
  }
  const Spans spans = match_parent(*this);
  MappedSource mapped(base, spans);
  return upload_step(*this, spans, &mapped, &base, attempt);
}

UploadedStep StepUpload::as_delta_from(const ChainView& view, Attempt& attempt) const {
  const Spans spans = match_parent(*this);
  Replay replay(view.store(),
                {plan_path(view, {parent->record.serial}).value().hops, &target.layout(), spans,
                 parent->contents.layout->block_count()},
                workers.runtime());
  return upload_step(*this, spans, &replay, nullptr, attempt);
}

EdgeRecord upload_anchor(Checkpoint& source, const StepContents& contents, const EncodingOptions& encoding,
                         Attempt& attempt, Workers& workers) {
  EdgeWriter writer(attempt, ObjectKind::anchor, contents.manifest.step);
  if (encode_into(writer, source, {}, nullptr, encoding, workers).items != contents.items) {
    fail(ErrorClass::bad_checkpoint, "the checkpoint changed after its delta was made");
  }
  return writer.write_root({.target = contents.ref.sha256,
                            .block_count = contents.layout->block_count(),
                            .packs = writer.finish_packs()},
                           kNoBase);
}

}  // namespace pulsepack

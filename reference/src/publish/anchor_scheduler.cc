#include "publish/anchor_scheduler.h"

#include "base/fail.h"
#include "publish/step_upload.h"

namespace pulsepack {
namespace {

ChainChange adding_anchor(Serial serial, const Digest& manifest, const EdgeRecord& anchor) {
  return [=](const ChainView* current, ChainEdit& edit) {
    std::optional<StepRecord> record = current->find_serial(serial);
    if (!record || record->manifest.sha256 != manifest)
      fail(ErrorClass::conflict, "the step was pruned meanwhile");
    if (record->has_anchor()) fail(ErrorClass::conflict, "the step has an anchor already");
    record->edges.push_back(anchor);
    if (!record->abandoned) edit.chain.last_anchor_serial = std::max(edit.chain.last_anchor_serial, serial);
    edit.replaced[serial] = std::move(record);
  };
}

}  // namespace

bool AnchorScheduler::is_due(Serial last_anchor, Serial parent, Serial serial) {
  if (is_uploading()) return false;
  if (background_.valid()) {
    // It may have been committed after the caller read the chain.
    if (background_.get()) last_anchor = std::max(last_anchor, background_serial_);
  }
  // An anchor that a rewind left behind is of no use to the steps that follow.
  return options_.anchor_every != 0 &&
         (last_anchor > parent || serial - last_anchor >= options_.anchor_every);
}

std::optional<std::uint64_t> AnchorScheduler::add_anchor(StepSource& source, const StepContents& contents,
                                                         Serial serial, ChainWriter writer) {
  const Step step = contents.manifest.step;
  try {
    ChainView view = writer.load();
    auto attempt = std::make_unique<Attempt>(writer.store(), view.chain().generation, runtime_);
    if (options_.background_anchors) attempt->start_spooling(runtime_);
    const EdgeRecord anchor = upload_anchor(source, contents, *attempt);
    ChainChange change = adding_anchor(serial, contents.ref.sha256, anchor);
    if (!options_.background_anchors) {
      writer.commit(std::move(view), *attempt, change);
      return anchor.total_size;
    }
    background_serial_ = serial;
    background_ =
        std::async(std::launch::async, [this, step, writer, spooled = std::move(attempt), change]() mutable {
          const std::unique_ptr<Attempt> owned = std::move(spooled);
          try {
            owned->upload_spool(runtime_);
            const std::scoped_lock lock(commit_mutex_);
            writer.commit(writer.load(), *owned, change);
            return true;
          } catch (const Error& error) {
            report_failure(step, error);
            return false;
          }
        });
    return anchor.total_size;
  } catch (const Error& error) {
    report_failure(step, error);
    return std::nullopt;
  }
}

bool AnchorScheduler::is_uploading() const {
  return background_.valid() && background_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void AnchorScheduler::wait() {
  if (background_.valid()) background_.get();
}

void AnchorScheduler::report_failure(Step step, const Error& error) const {
  notify(runtime_,
         fmt::format("step {} is published, but its anchor is not: {}; the next publish will make one",
                     number_of(step), error.what()));
}

}  // namespace pulsepack

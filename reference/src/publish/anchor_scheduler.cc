#include "publish/anchor_scheduler.h"

#include "base/error_policy.h"
#include "base/fail.h"

namespace pulsepack {

bool AnchorScheduler::is_due(Serial last_anchor, Serial parent, Serial serial) {
  if (is_uploading()) return false;
  if (background_->upload.valid()) {
    // It may have been committed after the caller read the chain.
    if (background_->upload.get()) last_anchor = std::max(last_anchor, background_->serial);
  }
  // An anchor that a rewind left behind is of no use to the steps that follow.
  return options_.anchor_every != 0 &&
         (last_anchor > parent || serial - last_anchor >= options_.anchor_every);
}

std::optional<std::uint64_t> AnchorScheduler::add_anchor(StepSource& source, const StoredStep& target,
                                                         ChainWriter writer, Workers& workers) {
  const Step step = target.record.step;
  try {
    ChainView view = writer.load();
    std::unique_ptr<Transaction> transaction;
    const auto build = [&](bool spools) {
      transaction = std::make_unique<Transaction>(writer.store(), view.chain().generation, runtime_);
      if (spools) transaction->start_spooling(runtime_);
      EdgeBuilder builder(*transaction, step, source.layout(), target.kept(), nullptr);
      builder.encode(source, {}, workers);
      return builder.finish(target.contents).record;
    };
    std::optional<EdgeRecord> spooled_anchor;
    try {
      if (options_.background_anchors) spooled_anchor = build(true);
    } catch (const Error& error) {
      fall_back(ErrorOrigin::scratch, error, runtime_,
                "uploading the anchor directly, which holds up the next step");
    }
    const EdgeRecord anchor = spooled_anchor ? *spooled_anchor : build(false);
    const ChainChange change = [record = target.record, anchor](const ChainView* current, ChainEdit& edit) {
      edit.add_edge(*current, nullptr, record, anchor);
    };
    if (!spooled_anchor) {
      writer.commit(std::move(view), *transaction, change);
      return anchor.total_size;
    }
    background_->serial = target.record.serial;
    background_->upload = std::async(
        std::launch::async, [this, step, writer, spooled = std::move(transaction), change]() mutable {
          const std::unique_ptr<Transaction> owned = std::move(spooled);
          try {
            owned->upload_spool(runtime_);
            const std::scoped_lock lock(commit_mutex());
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
  return background_->upload.valid() &&
         background_->upload.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void AnchorScheduler::wait() {
  if (background_->upload.valid()) background_->upload.get();
}

void AnchorScheduler::report_failure(Step step, const Error& error) const {
  notify(runtime_,
         fmt::format("step {} is published, but its anchor is not: {}; the next publish will make one",
                     number_of(step), error.what()));
}

}  // namespace pulsepack

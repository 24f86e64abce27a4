#include "publish/anchor_scheduler.h"

#include <algorithm>

#include "base/error_policy.h"
#include "base/fail.h"
#include "prune/prune_plan.h"

namespace pulsepack {
namespace {

// An anchor is due when the deltas on a path exceed this share of its anchor. A restore then fetches less
// than one and a half anchors.
constexpr double kDeltasShareOfAnchor = 0.48;
// Where most weights change at each step, that share alone would give every step an anchor beside its delta.
constexpr std::uint64_t kFewestDeltasPerAnchor = 8;
// Merging more often would add more bytes to the store than the anchors that it saves.
constexpr std::uint64_t kDeltasPerMerge = 64;
constexpr std::uint64_t kFewestDeltasPerMerge = 16;
// Each delta on a path takes time to decode, however small it is.
constexpr std::uint64_t kMostDeltasWithoutMerges = 128;

constexpr std::string_view kAnchorFailed = "its anchor is not, so the next publish will make one";

bool is_running(const std::future<void>& work) {
  return work.valid() && work.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

bool fetches_too_much(const PathCost& cost, const Manifest& manifest) {
  if (cost.size > most_path_size(manifest.size)) return true;
  if (cost.size <= most_path_size(0) || cost.steps < kFewestDeltasPerAnchor) return false;
  std::uint64_t size = cost.size + cost.chain_size;
  for (const ObjectRef& page : manifest.stored_pages()) size += page.size;
  return static_cast<double>(size) > (1 + kDeltasShareOfAnchor) * static_cast<double>(cost.anchor_size);
}

std::uint64_t steps_since_anchor(const ChainView& view, const StepRecord& record, std::uint64_t most) {
  std::uint64_t steps = 0;
  for (StepRecord at = record; steps < most && !at.has_anchor(); ++steps)
    at = view.base_of(std::ranges::max(at.edges, {}, &EdgeRecord::base));
  // A bridging delta from a prune spans several publishes, so count those too, by their serials.
  const Serial last_anchor = view.chain().last_anchor_serial;
  const bool is_head = record.serial == view.head().serial;
  return is_head && record.serial > last_anchor ? std::max(steps, record.serial - last_anchor) : steps;
}

PathCost cost_in(const ChainView& view, StepRecord record, const PathCostTracker::Request& request) {
  PathCost cost{.steps = steps_since_anchor(view, record, request.most_steps)};
  if (!request.by_cost) return cost;
  const Path path = plan_path(view, {.target = record.serial, .pending = request.pending}).value();
  cost.size = path.total_size();
  cost.anchor_size = path.hops.front().total_size;
  cost.borrows = path.borrows();
  cost.chain_size = view.object().bytes.size();
  for (; record.edges.size() == 1 && !record.has_anchor(); ++cost.tail_deltas)
    record = view.base_of(record.edges.front());
  cost.tail_start = record.serial;
  return cost;
}

}  // namespace

PathCost PathCostTracker::measure(const StepRecord& record, ChainReader& chain, const Request& request) {
  const EdgeRecord& delta = record.edges.front();
  const std::uint64_t generation = chain.last_seen().value().generation;
  if (generation_ && generation == *generation_ + 1 && delta.base == serial_) {
    ++cost_.steps;
    ++cost_.tail_deltas;
    cost_.size += delta.total_size;
    generation_ = generation;
  } else {
    forget();
    chain.with_chain([&](const ChainView& view) {
      // Another writer may have moved the step since, or dropped it.
      const std::optional<StepRecord> now = view.find_again(record.serial, record.manifest.sha256);
      cost_ = now ? cost_in(view, *now, request) : PathCost{};
      generation_ = view.chain().generation;
    });
  }
  serial_ = record.serial;
  return cost_;
}

bool AnchorScheduler::is_due(const StoredStep& step, std::uint64_t most_steps, ChainWriter& writer,
                             Workers& workers) {
  if (!is_running(background_->upload)) wait_for_anchor();
  try {
    if (!options_.anchor_every) return is_due_by_cost(step, most_steps, writer, workers);
    const std::uint64_t every = *options_.anchor_every;
    return every != 0 && !background_->upload.valid() &&
           costs_.measure(step.record, writer.reader(), {.most_steps = every}).steps >= every;
  } catch (const Error& error) {
    report(step.record.step, "the path to it could not be read", error);
    return false;
  }
}

bool AnchorScheduler::is_due_by_cost(const StoredStep& step, std::uint64_t most_steps, ChainWriter& writer,
                                     Workers& workers) {
  const Manifest& manifest = step.contents.manifest;
  const std::uint64_t longest_path = may_merge_ ? UINT64_MAX : kMostDeltasWithoutMerges;
  most_steps = std::min(most_steps, longest_path);
  const PathCostTracker::Request request{true, most_steps == UINT64_MAX ? kFewestDeltasPerAnchor : most_steps,
                                         &background_->anchor};
  const PathCost cost = costs_.measure(step.record, writer.reader(), request);
  if (background_->upload.valid()) {
    if (cost.size <= most_path_size(manifest.size)) return false;
    // The deltas since the uploading anchor are larger than three anchors, so waiting for it costs little.
    wait_for_anchor();
    return true;
  }
  // A fork needs no anchors for pruning's sake, since pruning gives it small ones that borrow.
  if (cost.steps >= (cost.borrows ? longest_path : most_steps)) return true;
  const bool is_too_much = fetches_too_much(cost, manifest);
  if (!may_merge_ || cost.tail_deltas < kFewestDeltasPerMerge) return is_too_much;
  const Merge tail{cost.tail_start, step.record.serial};
  const bool is_merge_due = cost.tail_deltas % kDeltasPerMerge == 0;
  if (options_.background_anchors) {
    if (is_merge_due && !is_too_much) merge_in_background(tail, step.record.step, writer);
    return is_too_much;
  }
  // A merged delta is smaller than an anchor, so it is tried first.
  if (!(is_merge_due || is_too_much) || !merge(tail, step.record.step, writer, workers)) return is_too_much;
  costs_.forget();
  return fetches_too_much(costs_.measure(step.record, writer.reader(), request), manifest);
}

bool AnchorScheduler::merge(const Merge& deltas, Step step, ChainWriter& writer, Workers& workers) {
  bool has_merged = false;
  try {
    writer.reader().with_chain([&](const ChainView& view) {
      has_merged =
          !merge_deltas(view, {&deltas, 1}, writer, options_.encoding, workers, &commit_mutex()).empty();
    });
  } catch (const Error& error) {
    report(step, "its deltas were not merged", error);
  }
  return has_merged;
}

// A merge reads the model out of the store three times, for which no trainer should wait.
void AnchorScheduler::merge_in_background(const Merge& deltas, Step step, const ChainWriter& writer) {
  if (is_running(background_->merge)) return;
  Runtime quiet = runtime_;
  quiet.threads = std::max(thread_count(runtime_) / 4, 1U);
  quiet.on_progress = nullptr;
  quiet.on_work = nullptr;
  background_->merge =
      std::async(std::launch::async, [this, deltas, step, own_writer = writer, quiet]() mutable {
        Workers workers(quiet);
        merge(deltas, step, own_writer, workers);
      });
}

std::optional<std::uint64_t> AnchorScheduler::add_anchor(StepSource& source, const StoredStep& target,
                                                         ChainWriter writer, Workers& workers) {
  const Step step = target.record.step;
  costs_.forget();
  try {
    ChainView view = writer.load();
    std::unique_ptr<Attempt> attempt;
    const auto build = [&](bool spools) {
      attempt = std::make_unique<Attempt>(writer.repository(), view.chain().generation, runtime_);
      if (spools) attempt->start_spooling(runtime_);
      EdgeBuilder builder(*attempt, target.contents.manifest, source.layout(), target.kept(), nullptr);
      builder.encode(source, {}, workers);
      return builder.finish(target.contents).record;
    };
    std::optional<EdgeRecord> spooled_anchor;
    try {
      if (options_.background_anchors) spooled_anchor = build(true);
    } catch (const Error& error) {
      fall_back(Supplier::scratch, error, runtime_,
                "uploading the anchor directly, which holds up the next step");
    }
    const EdgeRecord anchor = spooled_anchor ? *spooled_anchor : build(false);
    const ChainChange change = [record = target.record, anchor](const ChainView* current, ChainEdit& edit) {
      edit.add_edge(*current, nullptr, record, anchor);
    };
    if (!spooled_anchor) {
      writer.commit(std::move(view), *attempt, change);
      return anchor.total_size;
    }
    background_->anchor = {{target.record.serial, {anchor}}};
    background_->upload =
        std::async(std::launch::async, [this, step, writer, spooled = std::move(attempt), change]() mutable {
          const std::unique_ptr<Attempt> owned = std::move(spooled);
          try {
            owned->upload_spool(runtime_);
            const std::scoped_lock lock(commit_mutex());
            writer.commit(writer.load(), *owned, change);
          } catch (const Error& error) {
            report(step, kAnchorFailed, error);
          }
        });
    return anchor.total_size;
  } catch (const Error& error) {
    report(step, kAnchorFailed, error);
    return std::nullopt;
  }
}

bool AnchorScheduler::is_busy() const {
  return is_running(background_->upload) || is_running(background_->merge);
}

void AnchorScheduler::wait_for_anchor() {
  if (!background_->upload.valid()) return;
  background_->anchor.clear();
  costs_.forget();
  background_->upload.get();
}

void AnchorScheduler::wait() {
  wait_for_anchor();
  if (background_->merge.valid()) background_->merge.get();
}

void AnchorScheduler::report(Step step, std::string_view failure, const Error& error) const {
  notify(runtime_, NoticeKind::retry,
         fmt::format("step {} is published, but {}: {}", number_of(step), failure, error.what()),
         error.hints());
}

}  // namespace pulsepack

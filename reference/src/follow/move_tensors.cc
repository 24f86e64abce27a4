#include "follow/move_tensors.h"

#include <utility>

#include "base/error_policy.h"
#include "chain/candidate_base.h"
#include "chain/rebuild.h"
#include "follow/shared_update.h"

namespace pulsepack {
namespace {

// One step of the shared tensors, by default their bytes as they are.
class StepInMemory final : public Checkpoint {
 public:
  StepInMemory(const SharedTensors& tensors, std::shared_ptr<const Layout> layout,
               const StepHistory& history = {}, std::size_t step = 0)
      : tensors_(tensors), layout_(std::move(layout)), history_(history), step_(step) {}

  const Layout& layout() const override { return *layout_; }
  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    return tensors_.read_block(history_, step_, block, scratch);
  }

 private:
  const SharedTensors& tensors_;
  std::shared_ptr<const Layout> layout_;
  StepHistory history_;
  std::size_t step_;
};

class TensorMover {
 public:
  TensorMover(const SharedTensors& tensors, const ChainView& view, const StepContents& target, Serial serial,
              Workers& workers)
      : tensors_(tensors),
        view_(view),
        target_(target),
        workers_(workers),
        history_(tensors.history()),
        present_(tensors, target.layout),
        request_{serial, &target, items_for_ranks(*target.layout)} {}

  // Starts from the step of `source` that has the cheapest path. False if the chain has none of them.
  bool start_from(const SharedTensors& source, const Rank& rank) {
    const StepHistory history = source.history();
    std::optional<std::pair<std::size_t, StepRecord>> best;
    std::uint64_t best_cost = UINT64_MAX;
    for (std::size_t i = history.count; i-- > 0;) {
      const std::optional<StepRecord> record =
          view_.find_again(history.steps[i].serial, history.steps[i].manifest);
      const std::optional<Path> path =
          record ? plan_path(view_, {request_.target, record->serial}) : std::nullopt;
      if (!path || path->total_size() >= best_cost) continue;
      best.emplace(i, *record);
      best_cost = path->total_size();
      if (!path->starts_with_anchor()) break;
    }
    if (!best) return false;
    const auto& [step, record] = *best;
    const StepContents* known =
        rank.current && rank.current->ref == record.manifest ? &*rank.current : &target_;
    start_.emplace(source, fetch_contents(view_.repository(), view_.identity().run, record, known).layout,
                   history, step);
    request_.current = {record.serial, &*start_};
    starts_from_present_ = &source == &tensors_ && step + 1 == history.count;
    return true;
  }

  void move(const std::vector<fs::path>& bases, Verification verification, const fs::path& directory) {
    request_.way_back_in = directory;
    std::optional<SharedUpdate> update;
    const auto take = [&](Block block) {
      if (!starts_from_present_) block.from_current.reset();
      update->take(block);
    };
    request_.pass = {"pulling", verification, take};
    request_.before_try = [&] {
      // What an earlier try has written need not be fetched again.
      if (update) {
        history_.has_bytes = 1;
        way_back_.reset();
      }
      update.emplace(tensors_, *target_.layout, present_);
    };
    request_.find_local_blocks = [&](bool from_current) {
      return from_current ? std::vector<const LocalBlocks*>() : find_local_blocks(bases);
    };
    if (!request_.current) request_.waypoint = choose_waypoint(bases);
    rebuild_step(view_, request_, workers_);
    update.value().commit({target_.ref.sha256, request_.target, verification == Verification::digest},
                          workers_);
  }

 private:
  const std::vector<std::unique_ptr<CandidateBase>>& open_bases(const std::vector<fs::path>& paths) {
    if (bases_) return *bases_;
    bases_.emplace();
    for (const fs::path& path : paths) {
      try {
        bases_->push_back(std::make_unique<CandidateBase>(path, target_, workers_));
      } catch (const Error& error) {
        fall_back(Supplier::local_base, error, workers_.runtime(), "those weights are not used");
      }
    }
    return *bases_;
  }

  std::optional<Serial> choose_waypoint(const std::vector<fs::path>& bases) {
    // After a kill, most blocks may still be those of the last step.
    const SharedStep& last = history_.steps[0];
    if (history_.count == 0 && last.manifest != Digest{}) {
      if (const std::optional<StepRecord> record = view_.find_again(last.serial, last.manifest))
        return record->serial;
    }
    for (const auto& base : open_bases(bases)) {
      if (const std::optional<Serial> best = base->choose_waypoint(view_, request_.target)) return best;
    }
    if (!view_.chain().origin) return std::nullopt;
    // The tensors may be the origin's, or a sibling run's.
    const std::optional<Waypoint> origin = origin_waypoint(view_, request_.target, find_local_blocks(bases));
    return origin ? std::optional(origin->serial) : std::nullopt;
  }

  std::vector<const LocalBlocks*> find_local_blocks(const std::vector<fs::path>& bases) {
    std::vector<const LocalBlocks*> local;
    if (history_.has_bytes != 0) {
      if (!way_back_) {
        const Layout& layout = *target_.layout;
        present_blocks_ = scan_blocks(layout, identity_spans(layout, request_.items), present_, workers_);
        way_back_.emplace(request_.way_back_in.value(), present_blocks_);
      }
      local = {&present_blocks_, &way_back_->blocks()};
    }
    for (const auto& base : open_bases(bases)) base->add_blocks_to(local);
    return local;
  }

  const SharedTensors& tensors_;
  const ChainView& view_;
  const StepContents& target_;
  Workers& workers_;
  StepHistory history_;
  StepInMemory present_;
  RebuildRequest request_;
  std::optional<StepInMemory> start_;
  bool starts_from_present_ = false;
  LocalBlocks present_blocks_;
  std::optional<WayBack> way_back_;  // set while `present_blocks_` is current
  std::optional<std::vector<std::unique_ptr<CandidateBase>>> bases_;
};

}  // namespace

void move_tensors(const SharedTensors& tensors, const ChainView& view, const TensorMove& move,
                  Workers& workers) {
  TensorMover mover(tensors, view, move.target, move.serial, workers);
  try {
    if (!mover.start_from(tensors, move.rank) && move.before != nullptr && move.before != &tensors)
      mover.start_from(*move.before, move.rank);
  } catch (const Error& error) {
    fall_back(Supplier::store, error, workers.runtime(), "only the blocks that match are kept");
  }
  mover.move(move.bases, move.verification, move.directory);
}

}  // namespace pulsepack

// The ranks' copy as tensors in shared memory. It is a cache: whatever it lacks comes from the store.
#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "chain/candidate_base.h"
#include "chain/rebuild.h"
#include "follow/chain_memory.h"
#include "follow/shared_copy.h"
#include "follow/shared_update.h"
#include "pull/pull_folder.h"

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

// Takes the shared tensors to a step that they have not held lately. The caller has the turn.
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

  // `bases` are checkpoints on disk that may save a download.
  void move(const std::vector<fs::path>& bases, Verification verification) {
    std::optional<SharedUpdate> update;
    const auto take = [&](Block block) {
      if (!starts_from_present_) block.from_current.reset();
      update->take(block);
    };
    request_.pass = {"pulling", verification, take};
    request_.before_try = [&] {
      // What an earlier try has written need not be fetched again.
      if (update) history_.has_bytes = 1;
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
    return std::nullopt;
  }

  std::vector<const LocalBlocks*> find_local_blocks(const std::vector<fs::path>& bases) {
    std::vector<const LocalBlocks*> local;
    if (history_.has_bytes != 0) {
      const Layout& layout = *target_.layout;
      present_blocks_ = scan_blocks(layout, identity_spans(layout, request_.items), present_, workers_);
      local.push_back(&present_blocks_);
    }
    for (const auto& base : open_bases(bases)) local.push_back(&base->blocks());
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
  std::optional<std::vector<std::unique_ptr<CandidateBase>>> bases_;
};

// False if `read` finds that a patch is gone.
bool has_patches_for(const std::function<bool()>& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::wrong_base) throw;
    return false;
  }
}

// Reads a step's tensors for one rank, wherever other ranks take the shared ones meanwhile.
class WholeTensors {
 public:
  WholeTensors(std::shared_ptr<const SharedTensors> tensors, std::shared_ptr<StoreReader> reader,
               StepContents step, Verification verification)
      : tensors_(std::move(tensors)),
        reader_(std::move(reader)),
        step_(std::move(step)),
        verification_(verification) {}

  void operator()(std::size_t tensor, Bytes& values) {
    // A read fails if a step arrives during it.
    constexpr int kTries = 3;
    for (int i = 0; i < kTries; ++i) {
      if (has_patches_for([&] { return read_from_memory(tensor, values); })) return;
    }
    if (!std::exchange(has_told_, true)) {
      notify(reader_->runtime, NoticeKind::fallback,
             fmt::format("the shared memory no longer has all of step {}; reading the rest from the store",
                         number_of(step_.manifest.step)));
    }
    read_from_store(tensor, values);
  }

 private:
  bool read_from_memory(std::size_t tensor, Bytes& values) const {
    const StepHistory history = tensors_->history();
    const std::optional<std::size_t> place = history.find(step_.ref.sha256);
    if (!place) return false;
    tensors_->read_tensor(history, *place, tensor, values);
    return checksum_of_item(values) == step_.items[tensor].checksum;
  }

  void read_from_store(std::size_t tensor, Bytes& values) const {
    ItemSet items(step_.layout->items().size());
    items[tensor] = true;
    values.resize(step_.layout->items()[tensor].size);
    const auto take = [&](const Block& block) {
      std::ranges::copy(block.bytes, &values[block.place.item_offset]);
    };
    Workers workers(reader_->runtime);
    reader_->with_step({.manifest = step_.ref.sha256}, [&](const ChainView& view, const StepRecord& record) {
      rebuild_step(view, {record.serial, &step_, items, {"reading", verification_, take}}, workers);
    });
  }

  std::shared_ptr<const SharedTensors> tensors_;
  std::shared_ptr<StoreReader> reader_;
  StepContents step_;
  Verification verification_;
  bool has_told_ = false;
};

class CopyInMemory final : public SharedCopy {
 public:
  CopyInMemory(fs::path directory, PullerOptions options)
      : directory_(std::move(directory)), options_(std::move(options)) {
    if (const auto status = status_of(directory_); status && status->is_regular)
      fail(ErrorClass::usage, "{} is a file; name a directory", quote(directory_.native()));
    if (options_.base && !status_of(*options_.base))
      fail(ErrorClass::not_found, "there is no checkpoint at {}", quote(options_.base->native()));
  }

  std::optional<RankPatches> prepare(Rank& rank, const StepSelector& selector) override {
    std::optional<RankPatches> patches;
    const ChainMemory memory(directory_);
    rank.reader->with_step(selector, [&](const ChainView& view, const StepRecord& record) {
      const StepContents target = rank.fetch(view, record);
      if (rank.is_at(target)) return;
      memory.check(view,
                   {.trust = options_.trust, .on_notice = rank.notices(), .announces_pinned_key = true});
      rank.last_stale_notice->clear();
      if (tensors_ && !tensors_->is_joined()) tensors_.reset();
      const std::shared_ptr<SharedTensors> before = tensors_;
      join(memory, view, target, rank.reader->runtime);

      Workers workers(rank.reader->runtime);
      const FileLock turn = tensors_->take_turn(workers);
      if (!holds(target)) {
        TensorMover mover(*tensors_, view, target, record.serial, workers);
        choose_start(mover, before.get(), rank);
        mover.move(bases(), options_.verification);
      }
      patches = patches_for(rank, target);
    });
    return patches;
  }

 private:
  void join(const ChainMemory& memory, const ChainView& view, const StepContents& target,
            const Runtime& runtime) {
    const fs::path folder = state_folder_of(directory_);
    make_directories(folder);
    const FileLock lock = wait_for_lock(File::open_for_update(folder / "memory.lock"), runtime);
    remove_temporaries(directory_);
    remove_abandoned_notes(folder);
    memory.advance_to(view);
    if (!tensors_ || !tensors_->can_hold(*target.layout))
      tensors_ = std::make_shared<SharedTensors>(folder, target.layout, runtime);
  }

  // Another engine may have verified the step less strictly than this one must.
  bool holds(const StepContents& step) const {
    const StepHistory history = tensors_->history();
    const std::optional<std::size_t> place = history.find(step.ref.sha256);
    return place && (history.steps[*place].is_hashed != 0 || options_.verification != Verification::digest);
  }

  // `before` differs from `tensors_` after a step that adds, drops or reshapes a tensor.
  void choose_start(TensorMover& mover, const SharedTensors* before, const Rank& rank) const {
    try {
      if (!mover.start_from(*tensors_, rank) && before != nullptr && before != tensors_.get())
        mover.start_from(*before, rank);
    } catch (const Error& error) {
      fall_back(Supplier::store, error, rank.reader->runtime, "only the blocks that match are kept");
    }
  }

  // The directory has weights itself if its ranks once kept files.
  std::vector<fs::path> bases() const {
    std::vector<fs::path> paths;
    if (status_of(current_record_of(directory_))) paths.push_back(directory_);
    if (options_.base) paths.push_back(*options_.base);
    return paths;
  }

  RankPatches patches_for(const Rank& rank, const StepContents& target) const {
    RankPatches patches{target};
    patches.read_whole = WholeTensors(tensors_, rank.reader, target, options_.verification);
    const StepHistory history = tensors_->history();
    const StepContents* start = rank.start_towards(target);
    const std::optional<std::size_t> from = start != nullptr ? history.find(start->ref.sha256) : std::nullopt;
    if (!from) return patches;
    patches.read_sparse = [tensors = tensors_, history, from = *from,
                           to = history.find(target.ref.sha256).value(), old_items = start->items,
                           new_items = target.items](std::size_t tensor, TensorPatch& patch) {
      return has_patches_for([&] {
        return tensors->read_changes(history, from, to, tensor, old_items[tensor].checksum, patch) ==
               new_items[tensor].checksum;
      });
    };
    return patches;
  }

  fs::path directory_;
  PullerOptions options_;
  std::shared_ptr<SharedTensors> tensors_;
};

}  // namespace

std::unique_ptr<SharedCopy> copy_in_memory(fs::path directory, PullerOptions options) {
  return std::make_unique<CopyInMemory>(std::move(directory), std::move(options));
}

}  // namespace pulsepack

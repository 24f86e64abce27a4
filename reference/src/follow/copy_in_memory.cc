// The ranks' copy as tensors in shared memory. It is a cache: whatever it lacks comes from the store.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "chain/rebuild.h"
#include "follow/chain_memory.h"
#include "follow/move_tensors.h"
#include "follow/shared_copy.h"
#include "pull/pull_folder.h"

namespace pulsepack {
namespace {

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
      kernels().copy_bytes(block.bytes, &values[block.place.item_offset]);
    };
    Workers workers(reader_->runtime);
    reader_->read_step(step_, [&](const ChainView& view, const StepRecord& record) {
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
        report_going_back(record, rank);
        move_tensors(*tensors_, view,
                     {target, record.serial, rank, before.get(), bases(), options_.verification, directory_},
                     workers);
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
    tensors_->leave_note();
  }

  // A rank that goes back on its own knows what it does, but one that is behind the others does not.
  void report_going_back(const StepRecord& target, const Rank& rank) const {
    const StepHistory history = tensors_->history();
    if (history.count == 0 || history.find(target.manifest.sha256)) return;
    const SharedStep& newest = history.steps[history.count - 1];
    if (newest.serial <= target.serial || !rank.current || rank.current->ref.sha256 == newest.manifest)
      return;
    notify(rank.reader->runtime, NoticeKind::fallback,
           fmt::format("the shared copy is too far past step {}, so it goes back, which slows all that share "
                       "it; engines that stay apart need a directory each",
                       number_of(target.step)));
  }

  // Another engine may have verified the step less strictly than this one must.
  bool holds(const StepContents& step) const {
    const StepHistory history = tensors_->history();
    const std::optional<std::size_t> place = history.find(step.ref.sha256);
    return place && (history.steps[*place].is_hashed != 0 || options_.verification != Verification::digest);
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

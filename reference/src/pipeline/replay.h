// Presents a path of edges as a checkpoint. Each block goes through all its deltas while it is in cache.
#pragma once

#include <map>

#include "pipeline/replay_plan.h"

namespace pulsepack {

// How many blocks are planned at a time over a path of so many hops.
std::uint64_t replay_window_size(std::size_t hops);

// Each wanted block must be read exactly once, in nearly ascending order, as run_pass() does. Throws
// EdgeError if an edge is at fault, and `wrong_base` if local bytes are. Blocks are checked by checksum only.
class Replay final : public Checkpoint {
 public:
  Replay(const Repository& repository, ReplayInput input, const Runtime& runtime);

  const Layout& layout() const override { return *input_.layout; }
  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    return read_traced(block, scratch).bytes;
  }
  TracedBlock read_traced(std::uint64_t block, MutableByteView scratch) override;
  ByteView peek(std::uint64_t block) override {
    return keeps_layout_ ? input_.start->peek(block) : ByteView();
  }
  Device* device_of(std::uint64_t block) const override {
    return keeps_tensors_ && block < input_.start->layout().block_count() ? input_.start->device_of(block)
                                                                          : nullptr;
  }
  std::optional<DeviceBlock> on_device(std::uint64_t block, EditRoom& room) override;
  void skip(std::uint64_t block) override;

 private:
  // Blocks are planned a window at a time, so that memory does not follow the size of the model.
  struct Window {
    Window(const Repository& repository, const Runtime& runtime, FetchBudget budget)
        : fetcher(repository, runtime, budget) {}
    ChunkFetcher fetcher;
    std::vector<BlockRecipe> recipes;
    std::size_t unread = 0;
  };

  // A window is dropped once each of its blocks has been claimed.
  std::shared_ptr<Window> window_of(std::uint64_t block, bool claims);
  Xxh3 check_start(ByteView start, std::uint64_t expected, std::uint64_t block) const;
  void use_payload(Window& window, const BlockRecipe::Change& change, std::uint64_t block,
                   const std::function<void(ByteView)>& use) const;

  Repository repository_;
  const ReplayInput input_;
  const Runtime& runtime_;
  const std::uint64_t window_size_;
  const bool keeps_layout_;   // whether the current step has the target's layout
  const bool keeps_tensors_;  // or at least its tensors
  std::mutex mutex_;
  ReplayPlanner planner_;
  std::map<std::uint64_t, std::shared_ptr<Window>> windows_;
  std::exception_ptr planning_error_;
};

}  // namespace pulsepack

#include "transfer/replay.h"

#include <algorithm>

#include "base/fail.h"
#include "kernels/checksum.h"
#include "transfer/apply_block.h"

namespace pulsepack {

std::uint64_t replay_window_size(std::size_t hops) {
  constexpr std::uint64_t kMostPlannedChanges = 1 << 20;
  return std::clamp<std::uint64_t>(kMostPlannedChanges / std::max<std::size_t>(hops, 1), 1, 1 << 18);
}

Replay::Replay(Store& store, ReplayInput input, const Runtime& runtime)
    : store_(store),
      input_(std::move(input)),
      runtime_(runtime),
      window_size_(replay_window_size(input_.path.size())),
      planner_(store, input_) {}

std::shared_ptr<Replay::Window> Replay::claim(std::uint64_t block) {
  const std::scoped_lock lock(mutex_);
  if (planning_error_) std::rethrow_exception(planning_error_);
  const std::uint64_t first = block - block % window_size_;
  std::shared_ptr<Window> window = windows_[first];
  if (!window) {
    window = windows_[first] = std::make_shared<Window>(store_, runtime_, input_.budget);
    try {
      window->recipes =
          planner_.plan(first, std::min(window_size_, input_.layout->block_count() - first), window->fetcher);
      window->fetcher.start();
    } catch (...) {
      planning_error_ = std::current_exception();
      throw;
    }
    window->unread = std::ranges::count_if(window->recipes, [](const BlockRecipe& recipe) {
      return recipe.source != nullptr || !recipe.changes.empty();
    });
  }
  if (--window->unread == 0) windows_.erase(first);
  return window;
}

ByteView Replay::read_start(const BlockRecipe& recipe, std::uint64_t block, MutableByteView scratch) const {
  const ByteView start = recipe.source->read(recipe.source_block, scratch);
  const std::optional<std::uint64_t> expected =
      recipe.changes.empty() ? recipe.source_checksum : recipe.changes.back().coded.base_checksum;
  if (expected && checksum(start) != *expected) {
    fail(ErrorClass::wrong_base, "the local copy of {} is not what the delta builds on",
         input_.layout->describe(input_.layout->place_of(block).item));
  }
  return start;
}

ByteView Replay::read(std::uint64_t block, MutableByteView scratch) {
  const std::shared_ptr<Window> window = claim(block);
  const BlockRecipe& recipe = window->recipes[block % window_size_];
  if (recipe.source != nullptr) {
    const ByteView start = read_start(recipe, block, scratch);
    if (recipe.changes.empty()) return start;
    if (start.data() != scratch.data()) std::ranges::copy(start, scratch.begin());
  }
  Bytes spilled;
  for (auto change = recipe.changes.rbegin(); change != recipe.changes.rend(); ++change) {
    blaming_hop(input_.path[change->hop], [&] {
      const CodedBlock& coded = change->coded;
      if (change != recipe.changes.rbegin() && coded.base_checksum != (change - 1)->coded.result_checksum) {
        fail(ErrorClass::mismatch, "block {} builds on other bytes than the step before it gives",
             coded.block);
      }
      const ByteView payload =
          window->fetcher.payload(change->run, {change->offset, coded.payload_size}, block, spilled);
      blaming(window->fetcher.pack_key(change->run), [&] { apply_coded_block(coded, payload, scratch); });
    });
    window->fetcher.release(change->run);
  }
  return scratch;
}

}  // namespace pulsepack

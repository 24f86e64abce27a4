#include "pipeline/replay.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "kernels/checksum.h"
#include "pipeline/apply_block.h"

namespace pulsepack {

std::uint64_t replay_window_size(std::size_t hops) {
  constexpr std::uint64_t kMostPlannedChanges = 1 << 20;
  return std::clamp<std::uint64_t>(kMostPlannedChanges / std::max<std::size_t>(hops, 1), 1, 1 << 18);
}

Replay::Replay(const Repository& repository, ReplayInput input, const Runtime& runtime)
    : repository_(repository),
      input_(std::move(input)),
      runtime_(runtime),
      window_size_(replay_window_size(input_.path.size())),
      keeps_layout_(input_.start != nullptr &&
                    (&input_.start->layout() == input_.layout || input_.start->layout() == *input_.layout)),
      keeps_tensors_(keeps_layout_ || (input_.start != nullptr &&
                                       input_.start->layout().tensors() == input_.layout->tensors())),
      planner_(repository, input_, runtime) {}

std::shared_ptr<Replay::Window> Replay::window_of(std::uint64_t block, bool claims) {
  const std::scoped_lock lock(mutex_);
  if (planning_error_) std::rethrow_exception(planning_error_);
  const std::uint64_t first = block - block % window_size_;
  std::shared_ptr<Window> window = windows_[first];
  if (!window) {
    window = windows_[first] = std::make_shared<Window>(repository_, runtime_, input_.budget);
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
  if (claims && --window->unread == 0) windows_.erase(first);
  return window;
}

Xxh3 Replay::check_start(ByteView start, std::uint64_t expected, std::uint64_t block) const {
  if (const Xxh3 sums = xxh3_of(start); sums.checksum == expected) return sums;
  fail(ErrorClass::wrong_base, "the local copy of {} is not what the delta builds on",
       input_.layout->describe(input_.layout->place_of(block).item));
}

void Replay::use_payload(Window& window, const BlockRecipe::Change& change, std::uint64_t block,
                         const std::function<void(ByteView)>& use) const {
  with_edge_context(input_.path[change.hop], [&] {
    Bytes spilled;
    const ByteView payload =
        window.fetcher.payload(change.chunk, {change.offset, change.coded.payload_size}, block, spilled);
    const WorkTimer timer(runtime_, Phase::decode);
    with_error_context(window.fetcher.pack_key(change.chunk), [&] { use(payload); });
  });
  window.fetcher.release(change.chunk);
}

TracedBlock Replay::read_traced(std::uint64_t block, MutableByteView scratch) {
  const std::shared_ptr<Window> window = window_of(block, true);
  const BlockRecipe& recipe = window->recipes[block % window_size_];
  const bool from_current = keeps_layout_ && recipe.source == input_.start && recipe.source_block == block;
  const auto read_start = [&] { return recipe.source->read(recipe.source_block, scratch); };
  ByteView start;
  if (recipe.origin) {
    with_edge_context(input_.path.front(), [&] { start = read_start(); });
  } else if (recipe.source != nullptr) {
    start = read_start();
  }
  if (recipe.changes.empty()) {
    TracedBlock kept{start, std::nullopt, from_current ? std::optional(KnownChange{}) : std::nullopt};
    if (recipe.source_checksum) kept.sums = check_start(start, *recipe.source_checksum, block);
    return kept;
  }

  // The changes are applied in place.
  thread_local Bytes before;
  const bool tells_change = input_.on_changed && recipe.source != nullptr;
  if (tells_change) before.assign(start.begin(), start.end());
  const CodedBlock& oldest = recipe.changes.back().coded;
  const bool is_one_step = from_current && recipe.changes.size() == 1;
  const unsigned width = input_.layout->items()[input_.layout->place_of(block).item].format.width;
  TracedBlock traced;
  try {
    use_payload(*window, recipe.changes.back(), block, [&](ByteView payload) {
      std::optional<CheckedChange> result;
      if (is_one_step && input_.needs_only_changes)
        result = check_sparse_change(oldest, payload, start, width);
      if (!result) {
        result = apply_coded_block(oldest, payload, start, scratch);
        traced.bytes = scratch;
      }
      traced.sums = result->sums;
      if (is_one_step && result->change.is_sparse(width, scratch.size()))
        traced.from_current = {result->change, oldest.base_checksum};
    });
  } catch (const EdgeError&) {
    // The base is checksummed only after a failure, to tell a wrong local base from a damaged edge.
    if (recipe.source != nullptr && !recipe.origin) check_start(read_start(), oldest.base_checksum, block);
    throw;
  }
  for (auto change = recipe.changes.rbegin() + 1; change != recipe.changes.rend(); ++change) {
    if (change->coded.base_checksum != (change - 1)->coded.result_checksum) {
      with_edge_context(input_.path[change->hop], [&] {
        fail(ErrorClass::mismatch, "block {} builds on other bytes than the step before it gives",
             change->coded.block);
      });
    }
    use_payload(*window, *change, block, [&](ByteView payload) {
      traced.sums = apply_coded_block(change->coded, payload, scratch, scratch).sums;
    });
  }
  if (tells_change) input_.on_changed(block, before, scratch);
  return traced;
}

// Leaves to read_traced() all that is dense or in doubt.
std::optional<DeviceBlock> Replay::on_device(std::uint64_t block, EditRoom& room) {
  if (!keeps_tensors_) return std::nullopt;
  const std::shared_ptr<Window> window = window_of(block, false);
  const BlockRecipe& recipe = window->recipes[block % window_size_];
  const std::size_t size = input_.layout->place_of(block).size;
  std::uint64_t payloads = 0;
  for (const BlockRecipe::Change& change : recipe.changes) payloads += change.coded.payload_size;
  // Waiting for a payload also fetches those of all blocks before it.
  if (!room.hold(payloads) || recipe.source != input_.start || recipe.source_block != block ||
      recipe.source_checksum)
    return std::nullopt;
  std::optional<DeviceBlock> made = input_.start->on_device(block, room);
  if (!made || !made->edits.empty()) return std::nullopt;
  made->starts_at_current = true;
  for (auto change = recipe.changes.rbegin(); change != recipe.changes.rend(); ++change) {
    const CodedBlock& coded = change->coded;
    if (!made->edits.empty() && made->edits.back().checksum != coded.base_checksum) return std::nullopt;
    Bytes spilled;
    const ByteView payload =
        window->fetcher.payload(change->chunk, {change->offset, coded.payload_size}, block, spilled);
    const WorkTimer timer(runtime_, Phase::decode);
    const std::optional<DeviceEdit> edit = edit_of_coded_block(coded, payload, size, room);
    if (!edit) return std::nullopt;
    made->edits.push_back(*edit);
  }
  return made;
}

void Replay::skip(std::uint64_t block) {
  const std::shared_ptr<Window> window = window_of(block, true);
  for (const BlockRecipe::Change& change : window->recipes[block % window_size_].changes)
    window->fetcher.release(change.chunk);
}

}  // namespace pulsepack

#include "pipeline/batches.h"

#include <utility>

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack {
namespace {

// Limits how far a pass looks ahead for a block on a device.
constexpr std::uint64_t kLongestHostBatch = 1 << 16;

}  // namespace

void Batches::give_up_on(Device& device) {
  is_usable_[&device] = false;
  workspace_.reset();
  notify(workers_.runtime(), NoticeKind::fallback,
         fmt::format("{} has too little free memory ({}), so its tensors are read through the host",
                     device.name(), format_size(device.free_memory())));
}

Device* Batches::usable_device_of(std::uint64_t position) {
  Device* const device = source_.device_of(blocks_[position]);
  if (device == nullptr) return nullptr;
  const auto [entry, is_new] = is_usable_.try_emplace(device, true);
  if (const std::string why = is_new ? device->why_no_kernels() : ""; !why.empty()) {
    entry->second = false;
    if (device->take_first_complaint()) {
      notify(workers_.runtime(), NoticeKind::fallback,
             fmt::format("{} cannot run the kernels ({}), so its tensors are read through the host, which is "
                         "slower",
                         device->name(), why));
    }
  }
  return entry->second ? device : nullptr;
}

// A batch that starts with a block on a device gets slots, and ends before a block on another device.
std::uint64_t Batches::choose_blocks() {
  Device* device = usable_device_of(first_);
  if (device != nullptr && (!workspace_ || &workspace_->device() != device)) {
    workspace_.reset();
    workspace_ = Workspace::open(*device, blocks_.byte_size());
    if (!workspace_) give_up_on(*std::exchange(device, nullptr));
  }
  const std::uint64_t most =
      std::min(blocks_.size() - first_, device != nullptr ? workspace_->most_blocks() : kLongestHostBatch);
  std::uint64_t count = 0;
  for (std::uint64_t size = 0; count < most; ++count) {
    const Device* next = usable_device_of(first_ + count);
    if (next != nullptr && next != device) break;
    if (device == nullptr) continue;
    size += blocks_.layout().place_of(blocks_[first_ + count]).size;
    if (static_cast<double>(size) > share_of_scratch_ * static_cast<double>(workspace_->scratch_size()))
      break;
  }
  if (device != nullptr) slots_.resize(count);
  return count;
}

std::optional<BatchBlock> Batches::describe(std::uint64_t number, EditRoom& room) const {
  std::optional<DeviceBlock> recipe = source_.on_device(number, room);
  if (!recipe || recipe->start.device != &workspace_->device()) return std::nullopt;
  const BlockPlace place = blocks_.layout().place_of(number);
  BatchBlock block{*std::move(recipe), std::nullopt, static_cast<std::uint32_t>(place.size),
                   blocks_.layout().items()[place.item].format};
  if (!pass_.takes_changes) return block;
  if (pass_.has_base(number)) {
    block.base = pass_.base->on_device(number, room);
    if (!block.base && room.is_full()) return std::nullopt;
    if (block.base && !block.base->is_pinned && block.base->start.device != block.recipe.start.device)
      block.base.reset();
  } else if (pass_.base == nullptr && block.recipe.starts_at_current && !block.recipe.edits.empty()) {
    block.base = {block.recipe.start};
  }
  return block;
}

// Returns how many of the slots are ready for the host.
std::size_t Batches::run_on_device() {
  const ArenaRange arena = workspace_->clear_arena();
  EditRoom room(arena.host, arena.address);
  workers_.pool().for_each(slots_.size(), [&](unsigned, std::uint64_t i) {
    try {
      if (!room.is_full()) slots_[i].block = describe(blocks_[first_ + i], room);
      slots_[i].has_to_wait = !slots_[i].block && room.is_full();
    } catch (const Error&) {
      // The host reads this block, and knows whom to blame when it meets the same error.
      slots_[i].block.reset();
    }
  });
  // The first block never waits, or a pass might not end.
  const auto waiting =
      std::find_if(slots_.begin() + 1, slots_.end(), [](const Slot& it) { return it.has_to_wait; });
  slots_.erase(waiting, slots_.end());
  for (Slot& slot : slots_) {
    if (slot.block) on_device_.push_back(&*slot.block);
  }

  const WorkTimer timer(workers_.runtime(), pass_.base != nullptr ? Phase::encode : Phase::verify);
  const BatchRequest request{pass_.hashing.has_value(), pass_.hashes_bytes(),
                             pass_.base != nullptr ? pass_.listing : Listing::redo};
  const std::size_t done = run_batch(*workspace_, room.used(), on_device_, request);
  if (done == on_device_.size()) return slots_.size();
  const BatchBlock* left_over = on_device_[done];
  on_device_.resize(done);
  if (done > 0)
    return std::ranges::find_if(slots_, [&](const Slot& it) { return it.block && &*it.block == left_over; }) -
           slots_.begin();
  give_up_on(workspace_->device());
  for (Slot& slot : slots_) slot.block.reset();
  return slots_.size();
}

std::uint64_t Batches::begin(std::uint64_t first) {
  first_ = first;
  slots_.clear();
  on_device_.clear();
  const std::uint64_t chosen = choose_blocks();
  if (slots_.empty()) return chosen;
  const std::size_t ready = run_on_device();
  // Work on blocks that did not fit is lost, so the next batch is about as long as what did.
  const double factor =
      ready == chosen ? 1.05 : 0.95 * static_cast<double>(ready) / static_cast<double>(chosen);
  share_of_scratch_ = std::clamp(share_of_scratch_ * factor, 0.125, 1.0);
  return ready;
}

const BatchBlock* Batches::made(std::uint64_t position) const {
  if (slots_.empty()) return nullptr;
  const std::optional<BatchBlock>& block = slots_[position - first_].block;
  return block && block->is_made ? &*block : nullptr;
}

void Batches::end() {
  if (!on_device_.empty()) end_batch(*workspace_, on_device_);
}

}  // namespace pulsepack

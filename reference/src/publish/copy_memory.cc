#include "publish/copy_memory.h"

#include <sys/mman.h>

#include <map>
#include <utility>

#include "base/fail.h"
#include "base/huge_pages.h"

namespace pulsepack {
namespace {

// allocate_bytes() starts this much, or more, at a page of any size.
constexpr std::uint64_t kLeastPinned = 2 * kMiB;
constexpr std::uint64_t kLargestPage = 64 * kKiB;

struct LargestShare {
  Device* device = nullptr;
  bool is_nearly_all = false;  // no other device has blocks, and the host has fewer bytes
};

LargestShare largest_share(const BlockSource& source, const BlockSet& blocks) {
  std::map<Device*, std::uint64_t> sizes;
  for (std::uint64_t i = 0; i < blocks.size(); ++i) {
    if (Device* device = source.device_of(blocks[i]))
      sizes[device] += blocks.layout().place_of(blocks[i]).size;
  }
  if (sizes.empty()) return {};
  const auto [device, size] = *std::ranges::max_element(sizes, {}, [](const auto& it) { return it.second; });
  return {device, sizes.size() == 1 && 2 * size >= blocks.byte_size()};
}

void for_each_piece(std::uint64_t size, Workers& workers,
                    const std::function<void(std::uint64_t offset, std::size_t size)>& action) {
  constexpr std::uint64_t kPieceSize = 8 * kMiB;
  workers.pool().for_each(divide_up(size, kPieceSize), [&](unsigned, std::uint64_t i) {
    throw_if_cancelled(workers.runtime());
    action(i * kPieceSize, std::min(kPieceSize, size - i * kPieceSize));
  });
}

}  // namespace

CopyMemory::CopyMemory(std::uint64_t size)
    : size_(size < kLeastPinned ? size : divide_up(size, kLargestPage) * kLargestPage),
      host_(allocate_bytes(size_)) {}

void CopyMemory::settle(const BlockSource& source, const BlockSet& blocks, CopyPlace place, bool is_new,
                        Workers& workers) {
  auto [device, is_nearly_all] = largest_share(source, blocks);
  if (device != nullptr && !device->why_no_kernels().empty()) device = nullptr;
  const bool wants_device = device != nullptr && is_nearly_all && place == CopyPlace::gpu;
  if (device_ != nullptr && (!wants_device || device_ != device)) move_to_host(workers);
  if (wants_device && device_ == nullptr && !move_to_device(*device, is_new, workers)) {
    notify(
        workers.runtime(), NoticeKind::fallback,
        fmt::format("{} has no room for the publisher's copy, which stays in host memory", device->name()));
  }
  const bool wants_pins = device != nullptr && device_ == nullptr && !is_new && size_ >= kLeastPinned;
  if (wants_pins && std::exchange(may_pin_, false) && !pin(*device)) {
    notify(workers.runtime(), NoticeKind::fallback,
           fmt::format("the publisher's copy cannot be pinned for {}, so the host compares the weights",
                       device->name()));
  }
}

bool CopyMemory::move_to_device(Device& device, bool is_new, Workers& workers) {
  std::optional<DeviceBuffer> buffer = device.allocate(size_);
  if (!buffer) return false;
  for_each_piece(is_new ? 0 : size_, workers, [&](std::uint64_t offset, std::size_t size) {
    device.write(buffer->address + offset, {{}, {host_.get() + offset, size}});
  });
  buffer_ = *std::move(buffer);
  device_ = &device;
  forks_ = fork_count();
  host_.reset();
  is_pinned_ = false;
  return true;
}

void CopyMemory::move_to_host(Workers& workers) {
  std::shared_ptr<std::uint8_t> host = allocate_bytes(size_);
  for_each_piece(size_, workers, [&](std::uint64_t offset, std::size_t size) {
    device_->read(buffer_.address + offset, {host.get() + offset, size});
  });
  host_ = std::move(host);
  device_ = nullptr;
  buffer_ = {};
  may_pin_ = true;
}

// fork() would copy pinned pages at once, for each worker of a data loader. So a child gets none of them, and
// must not give them back to its allocator.
bool CopyMemory::pin(Device& device) {
  std::shared_ptr<void> pinned = device.pin({host_.get(), size_});
  if (!pinned) return false;
  ::madvise(host_.get(), size_, MADV_DONTFORK);
  forks_ = fork_count();
  is_pinned_ = true;
  auto* const memory = new std::shared_ptr<std::uint8_t>(std::move(host_));
  host_ = {memory->get(), [memory, pinned, size = size_, forks = forks_](std::uint8_t* pages) mutable {
             if (forks != fork_count()) return;
             pinned.reset();
             ::madvise(pages, size, MADV_DOFORK);
             delete memory;
           }};
  return true;
}

std::optional<DeviceBlock> CopyMemory::on_device(std::uint64_t offset) const {
  if (device_ != nullptr) return DeviceBlock{{device_, buffer_.address + offset}};
  if (is_pinned_) return DeviceBlock{.start = {nullptr, address_of(host_.get() + offset)}, .is_pinned = true};
  return std::nullopt;
}

ByteView CopyMemory::read(std::uint64_t offset, MutableByteView scratch) const {
  if (is_lost()) fail(ErrorClass::wrong_base, "the publisher's copy stayed in the parent process");
  if (device_ == nullptr) return {host_.get() + offset, scratch.size()};
  device_->read(buffer_.address + offset, scratch);
  return scratch;
}

void CopyMemory::write(std::uint64_t offset, std::size_t size, BlockChange change) {
  if (is_lost()) fail(ErrorClass::wrong_base, "the publisher's copy stayed in the parent process");
  if (device_ == nullptr && change.positions.empty())
    return kernels().copy_bytes(change.values, host_.get() + offset);
  if (device_ == nullptr) return change.apply_to({host_.get() + offset, size});
  if (!change.values.empty()) device_->write(buffer_.address + offset, change);
}

}  // namespace pulsepack

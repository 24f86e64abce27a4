#include "device/workspace.h"

#include <stdexcept>
#include <utility>

namespace pulsepack {
namespace {

// Each leaf is hashed by one thread, and a GPU needs about this many bytes of them to be busy.
constexpr std::uint64_t kLargestScratch = kGiB;
constexpr std::uint64_t kSmallestScratch = 16 * kMiB;
// Pinned memory is never freed, so it comes in few sizes.
constexpr std::uint64_t kSmallestStaging = 4 * kMiB;
constexpr std::uint64_t kMiddleStaging = 32 * kMiB;
constexpr std::uint64_t kLargestStaging = 128 * kMiB;

constexpr std::uint64_t kTaskRoomPerBlock = in_whole_vectors(2 * sizeof(ChecksumTask));
constexpr std::uint64_t kArenaPerBlock = kMostExponents * sizeof(std::uint32_t);

std::uint64_t staging_size_for(std::uint64_t scratch_size) {
  if (scratch_size > 8 * kMiddleStaging) return kLargestStaging;
  return scratch_size > 8 * kSmallestStaging ? kMiddleStaging : kSmallestStaging;
}

std::size_t most_blocks_in(std::uint64_t staging_size) {
  return std::min<std::uint64_t>(kMostBlocksPerBatch, staging_size / (kTaskRoomPerBlock + kArenaPerBlock));
}

}  // namespace

std::unique_ptr<Workspace> Workspace::open(Device& device, std::uint64_t pass_size) {
  // The trainer or the engine goes on allocating meanwhile, so most of what is free stays free.
  const std::uint64_t allowed = device.free_memory() / 4;
  std::uint64_t scratch_size = std::clamp(std::bit_ceil(pass_size), kSmallestScratch, kLargestScratch);
  while (scratch_size + staging_size_for(scratch_size) > allowed) {
    if ((scratch_size /= 2) < kSmallestScratch) return nullptr;
  }
  const std::uint64_t staging_size = staging_size_for(scratch_size);
  std::unique_ptr<Workspace> workspace(new Workspace(device));
  std::optional<DeviceBuffer> mirror = device.allocate(staging_size);
  if (mirror) workspace->stream_ = device.open_stream(staging_size);
  if (!mirror || !workspace->stream_) return nullptr;

  const MutableByteView staging = workspace->stream_->staging();
  const std::size_t task_room = most_blocks_in(staging_size) * kTaskRoomPerBlock;
  workspace->scratch_size_ = scratch_size;
  workspace->tasks_ = {staging.first(task_room), mirror->address};
  workspace->arena_ = {staging.subspan(task_room), mirror->address + task_room};
  workspace->mirror_ = *std::move(mirror);
  return workspace;
}

std::size_t Workspace::most_blocks() const { return tasks_.host.size() / kTaskRoomPerBlock; }

DeviceAddress Workspace::scratch() {
  if (!scratch_) scratch_ = device_.allocate(scratch_size_);
  return scratch_ ? scratch_->address : 0;
}

ArenaRange Workspace::clear_arena() {
  arena_used_ = 0;
  return arena_;
}

ArenaRange Workspace::take(std::uint64_t size) {
  if (in_whole_vectors(size) > arena_left()) throw std::logic_error("a batch overflows its arena");
  const std::uint64_t offset = std::exchange(arena_used_, arena_used_ + in_whole_vectors(size));
  return {arena_.host.subspan(offset, size), arena_.address + offset};
}

void Workspace::upload(ByteView part_of_arena) {
  if (part_of_arena.empty()) return;
  stream_->upload(part_of_arena, arena_.address + (part_of_arena.data() - arena_.host.data()));
  device_.add_traffic(part_of_arena.size());
}

void Workspace::download_taken() {
  if (arena_used_ == 0) return;
  stream_->download(arena_.address, arena_.host.first(arena_used_));
  stream_->wait();
  device_.add_traffic(arena_used_);
}

void Workspace::run(const Kernel& kernel, MutableByteView tasks, unsigned count) {
  if (count == 0) return;
  if (tasks.size() > tasks_.host.size()) throw std::logic_error("a batch has too many tasks");
  const MutableByteView staged = tasks_.host.first(tasks.size());
  std::ranges::copy(tasks, staged.begin());
  stream_->upload(staged, tasks_.address);
  stream_->launch(kernel, tasks_.address, count);
  stream_->download(tasks_.address, staged);
  stream_->wait();
  std::ranges::copy(staged, tasks.begin());
  device_.add_traffic(2 * tasks.size());
}

}  // namespace pulsepack

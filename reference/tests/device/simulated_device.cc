#include "device/simulated_device.h"

#include <numeric>

#include "base/huge_pages.h"
#include "codec/changes.h"
#include "codec/steps.h"
#include "device/cuda_device.h"
#include "kernels/elements.h"
#include "tensors/device_access.h"

namespace pulsepack::test {
namespace {

template <typename T = std::uint8_t>
std::span<T> memory_at(DeviceAddress address, std::size_t count) {
  return {reinterpret_cast<T*>(address), count};  // NOLINT(performance-no-int-to-ptr)
}

// As the kernels see a block, which is in whole vectors.
ByteView block_at(DeviceAddress address, std::size_t size) {
  EXPECT_EQ(address % kVectorSize, 0);
  for (std::size_t i = size; i % kVectorSize != 0; ++i) EXPECT_EQ(memory_at(address + i, 1)[0], 0);
  return memory_at(address, size);
}

void simulate(GatherTask& task) {
  const MutableByteView to = memory_at(task.to, divide_up(task.size, kVectorSize) * kVectorSize);
  std::ranges::fill(to.subspan(task.size), 0);
  if (task.is_f32) {
    const ByteView from = memory_at(task.from, std::size_t{2} * task.size);
    for (std::size_t i = 0; i < task.size / 2; ++i)
      set_element(to, i, round_to_bf16(element_at<std::uint32_t>(from, i)));
  } else if (task.stride != 0) {
    for (std::size_t i = 0; i < task.size; ++i)
      to[i] = memory_at(task.from + i / 4 * task.stride + i % 4, 1)[0];
  } else {
    std::ranges::copy(memory_at(task.from, task.size), to.begin());
  }
}

void simulate(EditTask& task) {
  const ClassWindow window = task.window;
  const IndexList given = memory_at<std::uint32_t>(task.ranks, task.starts.at(window.classes));
  std::vector<std::uint32_t> positions(given.begin(), given.end());
  std::array<IndexList, kMaxClasses> ranks;
  for (unsigned c = 0; c < window.classes; ++c)
    ranks[c] = IndexList(positions).subspan(task.starts[c], task.starts[c + 1] - task.starts[c]);
  task.has_bad_rank = window.classes > 1 && !kernels().select_in_classes(block_at(task.block, task.size),
                                                                         window, ranks.data(), nullptr);
  with_element_type(window.width, [&]<typename T>(T) {
    for (unsigned c = 0; c < window.classes && !task.has_bad_rank; ++c) {
      const StepScale<T> scale(window.exponent_bits > 0, task.shifts[c]);
      for (std::size_t i = task.starts[c]; i < task.starts[c + 1]; ++i) {
        const MutableByteView element = memory_at(task.block + positions[i] * sizeof(T), sizeof(T));
        const T value = memory_at<T>(task.values, i + 1)[i];
        set_element(element, 0, task.are_steps ? scale.advance(element_at<T>(element, 0), value) : value);
      }
    }
  });
}

void simulate(ChecksumTask& task) {
  const ByteView block = block_at(task.block, task.size);
  task.running.add_rounds(block.first(RunningChecksum::size_in_rounds(block.size())));
  std::ranges::copy(block.last(std::min(block.size(), task.ending.size())), task.ending.begin());
}

void simulate(HashTask& task) {
  hash_leaves(block_at(task.block, task.size), std::span(task.leaves).first(divide_up(task.size, kLeafSize)));
}

template <typename Task>
Changes changes_of(const Task& task) {
  thread_local ChangeFinder finder;
  return finder.find(block_at(task.base, task.size), block_at(task.block, task.size),
                     {static_cast<std::uint8_t>(task.window.width)});
}

void simulate(CountTask& task) {
  const Changes changes = changes_of(task);
  task.count = static_cast<std::uint32_t>(changes.positions.size());
  if (task.histogram == 0) return;
  const IndexList histogram =
      memory_at<std::uint32_t>(task.histogram, std::size_t{1} << task.window.exponent_bits);
  std::ranges::fill(histogram, 0);
  with_element_type(task.window.width, [&]<typename T>(T) {
    for (std::size_t i = 0; i < task.count; ++i)
      ++histogram[task.window.exponent_of(element_at<T>(changes.olds, i))];
  });
}

void simulate(ListTask& task) {
  const Changes changes = changes_of(task);
  task.count = static_cast<std::uint32_t>(changes.positions.size());
  ASSERT_EQ(task.count, task.room);
  std::ranges::copy(changes.positions, memory_at<std::uint32_t>(task.positions, task.room).begin());
  std::ranges::copy(changes.news, memory_at(task.news, changes.news.size()).begin());
  if (task.olds != 0) std::ranges::copy(changes.olds, memory_at(task.olds, changes.olds.size()).begin());
  if (task.ranks == 0) return;
  const IndexList ranks = memory_at<std::uint32_t>(task.ranks, task.room);
  with_element_type(task.window.width, [&]<typename T>(T) {
    Bytes olds(changes.olds.size());
    Bytes news(changes.olds.size());
    std::vector<std::uint32_t> sorted(task.count);
    SortedChanges out{{}, sorted, olds, news};
    const auto class_of = [&](std::size_t i) { return task.window.class_of(element_at<T>(changes.olds, i)); };
    for (std::size_t i = 0; i < task.count; ++i) ++out.next[class_of(i)];
    std::exclusive_scan(out.next.begin(), out.next.end(), out.next.begin(), 0U);
    kernels().sort_into_classes(changes.base, task.window, changes.positions, changes.olds, changes.news,
                                out);
    for (std::size_t i = 0; i < task.count; ++i) ranks[i] = sorted[out.next[class_of(i)]++];
  });
}

class SimulatedStream final : public DeviceStream {
 public:
  SimulatedStream(SimulatedDevice& device, std::size_t size)
      : device_(device), memory_(allocate_bytes(size)), staging_(memory_.get(), size) {}

  MutableByteView staging() override { return staging_; }
  void upload(ByteView from, DeviceAddress to) override {
    std::ranges::copy(from, memory_at(to, from.size()).begin());
  }
  void download(DeviceAddress from, MutableByteView to) override {
    std::ranges::copy(memory_at(from, to.size()), to.begin());
  }
  void launch(const Kernel& kernel, DeviceAddress tasks, unsigned count) override {
    EXPECT_EQ(device_.missing_kernels, "");
    // A failure comes when half of the work is done.
    const bool fails = device_.launches_until_failure-- == 0;
    launch_one_of<GatherTask, EditTask, ChecksumTask, HashTask, CountTask, ListTask>(
        kernel, tasks, fails ? count / 2 : count);
    if (fails) fail(ErrorClass::io, "the simulated GPU failed");
  }
  void wait() override {}

 private:
  template <typename... Tasks>
  static void launch_one_of(const Kernel& kernel, DeviceAddress tasks, unsigned count) {
    const auto launch_if_named = [&]<typename Task>(Task*) {
      if (Task::kKernel.name != kernel.name) return;
      for (Task& task : memory_at<Task>(tasks, count)) simulate(task);
    };
    (launch_if_named(static_cast<Tasks*>(nullptr)), ...);
  }

  SimulatedDevice& device_;
  std::shared_ptr<std::uint8_t> memory_;
  MutableByteView staging_;
};

}  // namespace

std::optional<DeviceBuffer> SimulatedDevice::allocate(std::uint64_t size) {
  if (size > std::min(total - used, largest_allocation)) return std::nullopt;
  used += size;
  const std::shared_ptr<std::uint8_t> bytes = allocate_bytes(size);
  return DeviceBuffer{address_of(bytes.get()), {bytes.get(), [this, bytes, size](void*) { used -= size; }}};
}

std::unique_ptr<DeviceStream> SimulatedDevice::open_stream(std::size_t staging_size) {
  return std::make_unique<SimulatedStream>(*this, staging_size);
}

std::shared_ptr<void> SimulatedDevice::pin(MutableByteView pages) {
  if (!can_pin) return nullptr;
  pinned += pages.size();
  return {this, [this, pages](void*) { pinned -= pages.size(); }};
}

void OnEachDevice::SetUp() {
  if (GetParam() == "simulated") return;
  try {
    device_ = &cuda_device(0);
  } catch (const Error& error) {
    GTEST_SKIP() << "NOT TESTED: " << error.what();
  }
  if (cuda_kernel_image() == nullptr) GTEST_SKIP() << "NOT TESTED: the build has no CUDA kernels";
  ASSERT_EQ(device_->why_no_kernels(), "");
}

DeviceCopy::DeviceCopy(Device& device, ByteView bytes, std::size_t misalignment)
    : device_(&device),
      buffer_(device.allocate(std::max<std::size_t>(misalignment + bytes.size(), 1)).value()),
      address_(buffer_.address + misalignment),
      size_(bytes.size()) {
  set(bytes);
}

Bytes DeviceCopy::get() const {
  Bytes bytes(size_);
  device_->read(address_, bytes);
  return bytes;
}

TensorView DeviceCopy::view(TensorView like) const {
  like.data = memory_at(address_, 0).data();
  return on_device(*device_, std::move(like));
}

}  // namespace pulsepack::test

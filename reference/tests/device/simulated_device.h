// A device in host memory, whose kernels are the host's own loops. With it, a machine without a GPU tests all
// that is not CUDA, and one with a GPU has something to compare the kernels with.
#pragma once

#include <gtest/gtest.h>

#include "device/device.h"

namespace pulsepack::test {

class SimulatedDevice final : public Device {
 public:
  std::string name() const override { return "the simulated GPU"; }
  std::string why_no_kernels() override { return missing_kernels; }
  std::uint64_t free_memory() override { return total - used; }
  std::optional<DeviceBuffer> allocate(std::uint64_t size) override;
  std::unique_ptr<DeviceStream> open_stream(std::size_t staging_size) override;
  std::shared_ptr<void> pin(MutableByteView pages) override;

  bool can_pin = true;
  std::string missing_kernels;
  std::uint64_t total = 8 * kGiB;
  std::uint64_t largest_allocation = UINT64_MAX;
  std::atomic<std::uint64_t> used = 0;
  std::atomic<std::uint64_t> pinned = 0;
  std::atomic<std::int64_t> launches_until_failure = -1;
};

// Runs on a simulated device, and on GPU 0 if there is one.
class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  Device& device() { return *device_; }

 private:
  SimulatedDevice simulated_;
  Device* device_ = &simulated_;
};

#define ON_EACH_DEVICE(suite)                                             \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("simulated", "cuda"), \
                           [](const auto& it) { return it.param; })

// Bytes on a device, in an allocation that ends where they do, so that a sanitizer sees any read past them.
class DeviceCopy {
 public:
  DeviceCopy(Device& device, ByteView bytes, std::size_t misalignment = 0);

  DeviceAddress address() const { return address_; }
  void set(ByteView bytes) const { device_->write(address_, {{}, bytes}); }
  Bytes get() const;
  // As `like`, but here.
  TensorView view(TensorView like) const;

 private:
  Device* device_;
  DeviceBuffer buffer_;
  DeviceAddress address_;
  std::size_t size_;
};

}  // namespace pulsepack::test

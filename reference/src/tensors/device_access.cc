#include "tensors/device_access.h"

#include "device/cuda_device.h"

namespace pulsepack {
namespace {

class DeviceAccess final : public TensorAccess {
 public:
  DeviceAccess(Device& device, DeviceAddress address) : device_(device), address_(address) {}

  void read(std::uint64_t offset, MutableByteView out) override { device_.read(address_ + offset, out); }
  void write(std::uint64_t offset, std::span<const std::uint32_t> positions, ByteView values) override {
    device_.write(address_ + offset, {positions, values});
  }
  bool is_contiguous() const override { return true; }
  DeviceBytes on_device(std::uint64_t offset, std::uint64_t /*size*/) const override {
    return {&device_, address_ + offset};
  }

 private:
  Device& device_;
  DeviceAddress address_;
};

}  // namespace

TensorView on_device(Device& device, TensorView view) {
  view.access = std::make_shared<DeviceAccess>(device, address_of(view.data));
  return view;
}

TensorView on_cuda(int ordinal, TensorView view) { return on_device(cuda_device(ordinal), std::move(view)); }

}  // namespace pulsepack

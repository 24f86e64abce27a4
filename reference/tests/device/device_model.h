// Simulated weights that lie both in host memory and on a device, and publishers of each.
#pragma once

#include <random>

#include "device/simulated_device.h"
#include "pulsepack/tensor_publisher.h"
#include "support/hooked_store.h"

namespace pulsepack::test {

using Random = std::mt19937_64;

struct TwinTensor {
  std::string dtype;
  std::uint64_t elements = 0;
  std::size_t misalignment = 0;
  Bytes bytes;
};

class DeviceModel {
 public:
  DeviceModel(Device& device, std::vector<TwinTensor> tensors);

  TensorViews on_host();
  TensorViews on_device();
  // Changes about this share of the elements of one tensor, in both places.
  void change(std::size_t tensor, double share, Random& random);
  void change(double share, Random& random);
  std::vector<Bytes> host_bytes() const;
  std::vector<Bytes> device_bytes() const;
  const std::vector<TwinTensor>& tensors() const { return tensors_; }
  const DeviceCopy& copy(std::size_t tensor) const { return copies_[tensor]; }

 private:
  std::vector<TwinTensor> tensors_;
  std::vector<DeviceCopy> copies_;
};

// Floats cluster in a few exponents, as weights do, and a few have any bits. Plain bytes may hold BF16.
TwinTensor draw_tensor(const std::string& dtype, std::uint64_t elements, Random& random);

// With the same tensors, two of these write the same bytes under the same keys.
struct RepeatablePublisher {
  explicit RepeatablePublisher(Encoding encoding = Encoding::automatic, CopyPlace where = CopyPlace::host,
                               DigestScheme digest = DigestScheme::sha256);

  std::shared_ptr<HookedStore> store = std::make_shared<HookedStore>();
  std::vector<std::string> notices;
  Random random;
  TensorPublisher publisher;
};

// Collects the fallback notices.
Runtime noting_runtime(std::vector<std::string>& notices);

}  // namespace pulsepack::test

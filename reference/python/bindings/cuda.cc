#include "device/cuda_device.h"
#include "support.h"

namespace pulsepack::python {
namespace {

nb::object read_cuda(int device, DeviceAddress address, std::size_t size) {
  Bytes bytes;
  {
    const GilReleased released;
    bytes.resize(size);
    cuda_device(device).read(address, bytes);
  }
  return array_of(std::move(bytes));
}

void synchronize_cuda(int device, std::optional<std::uintptr_t> stream) {
  const GilReleased released;
  wait_for_cuda(device, stream);
}

const Bindings kCuda([](nb::module_& module) {
  module.def("read_cuda", read_cuda);
  module.def("synchronize_cuda", synchronize_cuda, nb::arg(), nb::arg().none());
  module.def("cuda_traffic", [](int device) { return cuda_device(device).traffic(); });
  module.def("has_cuda_kernels", [] { return cuda_kernel_image() != nullptr; });
});

}  // namespace
}  // namespace pulsepack::python

// Tensors in the memory of a device.
#pragma once

#include "device/device.h"

namespace pulsepack {

// As on_cuda(), for any device.
TensorView on_device(Device& device, TensorView view);

}  // namespace pulsepack

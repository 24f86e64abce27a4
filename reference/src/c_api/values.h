// Tensors and digests, as the C ABI has them.
#pragma once

#include "pulsepack/pulsepack.h"
#include "pulsepack/tensors.h"

struct pulsepack_tensors {
  pulsepack::TensorViews views;
};

namespace pulsepack::c_api {

const TensorViews& views_in(const pulsepack_tensors* tensors, std::string_view name = "tensors");
pulsepack_digests digests_for_c(const Digests& digests);

}  // namespace pulsepack::c_api

// Turns the BF16 tensors of a run into another dtype, to measure that dtype on the same training.
#pragma once

#include <map>

#include "snapshot.h"

namespace pulsepack::bench {

class Caster {
 public:
  // F16, F32 or F8_E4M3.
  explicit Caster(std::string_view dtype) : dtype_(*find_dtype(dtype)) {}

  // Rounds to the nearest value, ties to even. Headers and other files stay as they are.
  Snapshot cast(Snapshot& source);

 private:
  void cast_tensor(const std::string& name, ByteView from, MutableByteView to);

  const Dtype& dtype_;
  // For FP8: what maps each tensor's largest value, in the first checkpoint, to the largest FP8 value.
  std::map<std::string, float> scales_;
};

}  // namespace pulsepack::bench

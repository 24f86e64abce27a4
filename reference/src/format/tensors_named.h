// Finding tensors by name, which several files may share.
#pragma once

#include <algorithm>

#include "format/layout.h"

namespace pulsepack {

inline std::span<const TensorEntry> tensors_named(const Layout& layout, const std::string& name) {
  // Not equal_range, whose result clang 14 cannot compile against libstdc++ 12.
  return {std::ranges::lower_bound(layout.tensors(), name, {}, &TensorEntry::name),
          std::ranges::upper_bound(layout.tensors(), name, {}, &TensorEntry::name)};
}

}  // namespace pulsepack

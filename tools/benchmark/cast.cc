#include "cast.h"

#include <algorithm>
#include <cmath>

#include "kernels/elements.h"

namespace pulsepack::bench {
namespace {

constexpr float kLargestFp8 = 448;
constexpr float kLargestF16 = 65504;

float bf16_at(ByteView bytes, std::size_t index) {
  return std::bit_cast<float>(std::uint32_t{element_at<std::uint16_t>(bytes, index)} << 16);
}

// Saturates at `largest`, as a NaN does too.
unsigned narrow_float(float value, ElementFormat format, float largest) {
  const int lowest_exponent = 2 - (1 << (format.exponent_bits - 1));
  const float size = std::fmin(std::fabs(value), largest);
  const int exponent = std::max(std::ilogb(size), lowest_exponent);
  // The leading one, and any carry out of the mantissa, add to the exponent field.
  const auto mantissa =
      static_cast<unsigned>(std::nearbyint(std::ldexp(size, format.exponent_shift - exponent)));
  const unsigned sign = std::signbit(value) ? 1U << (8 * format.width - 1) : 0;
  return sign + (static_cast<unsigned>(exponent - lowest_exponent) << format.exponent_shift) + mantissa;
}

}  // namespace

Snapshot Caster::cast(Snapshot& source) {
  const Layout& layout = source.layout();
  std::vector<TensorEntry> tensors = layout.tensors();
  std::vector<std::uint64_t> file_ends(layout.files().size());
  for (TensorEntry& tensor : tensors) {
    if (tensor.dtype == "BF16") {
      tensor.dtype = dtype_.name;
      tensor.size = tensor.size / 2 * dtype_.format.width;
    }
    tensor.offset = file_ends[tensor.file];
    file_ends[tensor.file] += tensor.size;
  }

  Snapshot result(Layout(layout.files(), tensors));
  for (std::size_t i = 0; i < layout.items().size(); ++i) {
    if (i < tensors.size() && layout.tensors()[i].dtype == "BF16") {
      cast_tensor(tensors[i].name, source.item(i), result.item(i));
    } else {
      std::ranges::copy(source.item(i), result.item(i).begin());
    }
  }
  return result;
}

void Caster::cast_tensor(const std::string& name, ByteView from, MutableByteView to) {
  const std::size_t count = from.size() / 2;
  const ElementFormat format = dtype_.format;
  if (format.width == 4) {
    for (std::size_t i = 0; i < count; ++i) set_element(to, i, bf16_at(from, i));
  } else if (format.width == 2) {
    for (std::size_t i = 0; i < count; ++i) {
      set_element(to, i, static_cast<std::uint16_t>(narrow_float(bf16_at(from, i), format, kLargestF16)));
    }
  } else {
    float largest = 0;
    for (std::size_t i = 0; i < count; ++i) largest = std::fmax(largest, std::fabs(bf16_at(from, i)));
    const float scale = scales_.emplace(name, largest > 0 ? kLargestFp8 / largest : 1).first->second;
    for (std::size_t i = 0; i < count; ++i) {
      to[i] = static_cast<std::uint8_t>(narrow_float(bf16_at(from, i) * scale, format, kLargestFp8));
    }
  }
}

}  // namespace pulsepack::bench

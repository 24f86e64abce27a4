#include "tensors/narrow.h"

#include "kernels/elements.h"

namespace pulsepack {
namespace {

class NarrowingAccess final : public TensorAccess {
 public:
  explicit NarrowingAccess(TensorView f32) : f32_(std::move(f32)) {}

  void read(std::uint64_t offset, MutableByteView out) override {
    const ByteView wide = read_wide(2 * offset, 2 * out.size());
    for (std::size_t i = 0; i < out.size() / 2; ++i) {
      const auto bits = element_at<std::uint32_t>(wide, i);
      const bool is_nan = (bits & 0x7FFF'FFFFU) > 0x7F80'0000U;
      const std::uint32_t rounded = bits + 0x7FFFU + ((bits >> 16) & 1U);
      set_element(out, i, static_cast<std::uint16_t>(is_nan ? 0x7FC0U : rounded >> 16));
    }
  }

 private:
  ByteView read_wide(std::uint64_t offset, std::size_t size) const {
    if (!f32_.access) return {static_cast<const std::uint8_t*>(f32_.data) + offset, size};
    thread_local Bytes buffer;
    buffer.resize(size);
    f32_.access->read(offset, buffer);
    return buffer;
  }

  TensorView f32_;
};

}  // namespace

TensorView narrowed_to_bf16(const TensorView& f32) {
  return {.name = f32.name,
          .dtype = "BF16",
          .shape = f32.shape,
          .size = f32.size / 2,
          .access = std::make_shared<NarrowingAccess>(f32)};
}

}  // namespace pulsepack

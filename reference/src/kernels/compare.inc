// Finding the elements and the bits that differ.
// Part of simd.cc, which includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace pulsepack::HWY_NAMESPACE {
namespace {

// Bit i is set if byte i of the two 64-byte runs differs.
HWY_INLINE std::uint64_t differing_bytes(const std::uint8_t* a, const std::uint8_t* b) {
  std::uint64_t equal = 0;
  for (std::size_t i = 0; i < 64; i += kVectorSize) {
    equal |= std::uint64_t{bits_of(hn::Eq(hn::LoadU(kBytes, a + i), hn::LoadU(kBytes, b + i)))} << i;
  }
  return ~equal;
}

template <typename T>
std::size_t find_changes_as(ByteView base, ByteView block, std::uint32_t* positions) {
  constexpr std::uint64_t kFirstBytes = ~std::uint64_t{0} / ((1U << sizeof(T)) - 1);
  constexpr std::uint64_t kTopBit = std::uint64_t{1} << 63;
  constexpr std::size_t kLookAhead = 2048;
  std::uint32_t* out = positions;
  std::size_t at = 0;
  for (; at + 64 <= block.size(); at += 64) {
    prefetch(base.data(), at + kLookAhead);
    prefetch(block.data(), at + kLookAhead);
    std::uint64_t changed = differing_bytes(&base[at], &block[at]);
    for (unsigned reach = 1; reach < sizeof(T); reach *= 2) changed |= changed >> reach;
    changed &= kFirstBytes;
    std::uint32_t* const end = out + hwy::PopCount(changed);
    // Writing two positions whether or not they exist leaves a branch that sparse changes seldom take.
    do {
      for (int i = 0; i < 2; ++i, changed &= changed - 1) {
        *out++ = static_cast<std::uint32_t>((at + hwy::Num0BitsBelowLS1Bit_Nonzero64(changed | kTopBit)) /
                                            sizeof(T));
      }
    } while (HWY_UNLIKELY(changed != 0));
    out = end;
  }
  for (auto i = static_cast<std::uint32_t>(at / sizeof(T)); i < block.size() / sizeof(T); ++i) {
    if (element_at<T>(base, i) != element_at<T>(block, i)) *out++ = i;
  }
  return static_cast<std::size_t>(out - positions);
}

std::size_t find_changes(ByteView base, ByteView block, unsigned width, std::uint32_t* positions) {
  return with_element_type(width, [=]<typename T>(T) { return find_changes_as<T>(base, block, positions); });
}

void xor_bytes(ByteView a, ByteView b, std::uint8_t* out) {
  std::size_t i = 0;
  for (; i + kVectorSize <= a.size(); i += kVectorSize) {
    hn::StoreU(hn::Xor(hn::LoadU(kBytes, &a[i]), hn::LoadU(kBytes, &b[i])), kBytes, out + i);
  }
  portable_kernels().xor_bytes(a.subspan(i), b.subspan(i), out + i);
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

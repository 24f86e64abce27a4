// Finding the elements and the bits that differ, and copying.
// Part of simd.cc, which includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace pulsepack::HWY_NAMESPACE {
namespace {

constexpr std::size_t kLines = 64;
constexpr std::size_t kLookAhead = 2048;

// Sets bit i if byte i of the two cache lines is the same.
HWY_INLINE void mark_equal_bytes(const std::uint8_t* a, const std::uint8_t* b, std::uint64_t* equal) {
  for (std::size_t i = 0; i < 64; i += kVectorSize) {
    store_le(reinterpret_cast<std::uint8_t*>(equal) + i / 8,
             bits_of(hn::Eq(hn::LoadU(kBytes, a + i), hn::LoadU(kBytes, b + i))));
  }
}

HWY_INLINE std::uint64_t lines_with_zeros(const std::array<std::uint64_t, kLines>& marks) {
  std::uint64_t full = 0;
#pragma GCC unroll 32
  for (std::size_t i = 0; i < kLines; i += kLongLanes) {
    std::array<std::uint8_t, 8> bits{};
    hn::StoreMaskBits(kLongs, hn::Eq(hn::LoadU(kLongs, &marks[i]), hn::Set(kLongs, ~std::uint64_t{0})),
                      bits.data());
    full |= std::uint64_t{bits[0]} << i;
  }
  return ~full;
}

// Appends the elements of a cache line that have a byte with a bit in `changed`. `first` is the first's
// number.
template <typename T>
HWY_INLINE std::uint32_t* list_elements(std::uint64_t changed, std::size_t first, std::uint32_t* out) {
  constexpr std::uint64_t kFirstBytes = ~std::uint64_t{0} / ((1U << sizeof(T)) - 1);
  for (unsigned reach = 1; reach < sizeof(T); reach *= 2) changed |= changed >> reach;
  changed &= kFirstBytes;
  std::uint32_t* const end = out + hwy::PopCount(changed);
  // Writing two positions whether or not they exist leaves a branch that sparse changes seldom take.
  do {
    for (int i = 0; i < 2; ++i, changed &= changed - 1) {
      *out++ =
          static_cast<std::uint32_t>(first + static_cast<unsigned>(std::countr_zero(changed)) / sizeof(T));
    }
  } while (HWY_UNLIKELY(changed != 0));
  return end;
}

template <typename T>
std::size_t find_changes_as(ByteView base, ByteView block, std::uint32_t* positions) {
  const std::size_t whole_lines = block.size() / 64 * 64;
  std::uint32_t* out = positions;
  std::size_t at = 0;
  while (at < whole_lines) {
    // Most cache lines have no change, so those that do are picked out first.
    const std::size_t lines = std::min(kLines, (whole_lines - at) / 64);
    std::array<std::uint64_t, kLines> equal;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < lines; ++i) {
      prefetch(base.data(), at + 64 * i + kLookAhead);
      prefetch(block.data(), at + 64 * i + kLookAhead);
      mark_equal_bytes(&base[at + 64 * i], &block[at + 64 * i], &equal[i]);
    }
    std::fill(equal.begin() + lines, equal.end(), ~std::uint64_t{0});
    for (std::uint64_t left = lines_with_zeros(equal); left != 0; left &= left - 1) {
      const std::size_t line = hwy::Num0BitsBelowLS1Bit_Nonzero64(left);
      out = list_elements<T>(~equal[line], (at + 64 * line) / sizeof(T), out);
    }
    at += 64 * lines;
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

// Two halves side by side come from main memory faster than one run does.
void copy_bytes(ByteView from, std::uint8_t* to) {
  const std::size_t half = from.size() / 128 * 64;
  for (std::size_t at = 0; at < half; at += 64) {
    for (const std::size_t line : {at, half + at}) {
      for (std::size_t i = 0; i < 64; i += kVectorSize)
        hn::StoreU(hn::LoadU(kBytes, &from[line + i]), kBytes, to + line + i);
    }
  }
  portable_kernels().copy_bytes(from.subspan(2 * half), to + 2 * half);
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

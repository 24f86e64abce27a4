// Finding the elements and the bits that differ, and copying.
// Part of simd.cc, which includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace pulsepack::HWY_NAMESPACE {
namespace {

HWY_INLINE VectorBits equal_bytes(LongVector a, LongVector b) {
  return bits_of(hn::Eq(hn::BitCast(kBytes, a), hn::BitCast(kBytes, b)));
}

// Appends the elements of a cache line that have a byte with no bit in `equal`. `first` is the index
// of the line's first element.
template <typename T>
HWY_INLINE std::uint32_t* list_elements(std::uint64_t equal, std::size_t first, std::uint32_t* out) {
  constexpr std::uint64_t kFirstBytes = ~std::uint64_t{0} / ((1U << sizeof(T)) - 1);
  std::uint64_t changed = ~equal;
  for (unsigned reach = 1; reach < sizeof(T); reach *= 2) changed |= changed >> reach;
  changed &= kFirstBytes;
  std::uint32_t* const end = out + hwy::PopCount(changed);
  // Writing two positions whether or not they exist leaves a branch that sparse changes seldom take.
  do {
    for (int i = 0; i < 2; ++i, changed &= changed - 1)
      *out++ =
          static_cast<std::uint32_t>(first + static_cast<unsigned>(std::countr_zero(changed)) / sizeof(T));
  } while (HWY_UNLIKELY(changed != 0));
  return end;
}

// A single simple loop is enough, because the time goes to waiting for main memory.
template <typename T>
std::size_t find_changes_as(ByteView base, ByteView block, std::uint32_t* positions) {
  std::uint32_t* out = positions;
  std::size_t at = 0;
  for (; at + 64 <= block.size(); at += 64) {
    prefetch(base.data(), at + kLookAhead);
    prefetch(block.data(), at + kLookAhead);
    std::uint64_t equal = 0;
    for (std::size_t i = 0; i < 64; i += kVectorSize)
      equal |= std::uint64_t{equal_bytes(load_longs(&base[at + i]), load_longs(&block[at + i]))} << i;
    out = list_elements<T>(equal, at / sizeof(T), out);
  }
  for (auto i = static_cast<std::uint32_t>(at / sizeof(T)); i < block.size() / sizeof(T); ++i) {
    if (element_at<T>(base, i) != element_at<T>(block, i)) *out++ = i;
  }
  return static_cast<std::size_t>(out - positions);
}

std::size_t find_changes(ByteView base, ByteView block, unsigned width, std::uint32_t* positions) {
  return with_element_type(width, [=]<typename T>(T) { return find_changes_as<T>(base, block, positions); });
}

// For each of some cache lines, a bit for each byte that is the same in both.
constexpr std::size_t kLines = 64;
using LineMarks = std::array<std::uint64_t, kLines>;

// Marks the lines of one round of both checksums.
template <bool Copies>
HWY_INLINE void mark_round(const std::uint8_t* base, const std::uint8_t* block, std::uint8_t* copy, std::uint64_t* marks,
                           RunningChecksums& sums, const std::uint8_t* secret) {
#pragma GCC unroll 4
  for (std::size_t column = 0; column < 64; column += kVectorSize) {
    LongVector old_values = hn::Zero(kLongs);
    LongVector old_products = old_values;
    LongVector new_values = old_values;
    LongVector new_products = old_values;
#pragma GCC unroll 4
    for (std::size_t line = 0; line < RunningChecksum::kRoundSize / 64; ++line) {
      const std::size_t at = 64 * line;
      if (column == 0) prefetch(base, at + kLookAhead);
      // A block that is copied is not needed again, and would push its copy and the base out of the cache.
      if (column == 64 - kVectorSize && Copies) prefetch_once(block, at + kLookAhead);
      if (column == 64 - kVectorSize && !Copies) prefetch(block, at + kLookAhead);
      const LongVector key = load_longs(secret + 8 * line + column);
      const LongVector old_value = load_longs(base + at + column);
      const LongVector new_value = load_longs(block + at + column);
      // This store may alias the block, so the compiler cannot load the value a second time below.
      if constexpr (Copies) hn::StoreU(hn::BitCast(kBytes, new_value), kBytes, copy + at + column);
      store_le(reinterpret_cast<std::uint8_t*>(&marks[line]) + column / 8, equal_bytes(old_value, new_value));
      old_values = old_values + old_value;
      new_values = new_values + new_value;
      old_products = old_products + keyed_product(old_value, key);
      new_products = new_products + keyed_product(new_value, key);
    }
    end_round(sums.base, column, old_values, old_products, secret);
    end_round(sums.block, column, new_values, new_products, secret);
  }
}

HWY_INLINE std::uint64_t lines_with_zeros(const LineMarks& marks) {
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

// The checksum has just loaded these bytes, so it is faster to find the few cache lines that differ first.
template <typename T>
std::size_t find_and_checksum_as(ByteView base, ByteView block, std::uint32_t* positions,
                                 RunningChecksums& sums, std::uint8_t* copy) {
  const std::uint8_t* const secret = RunningChecksum::secret();
  std::uint32_t* out = positions;
  for (std::size_t at = 0; at < block.size(); at += 64 * kLines) {
    const std::size_t size = std::min(64 * kLines, block.size() - at);
    LineMarks marks;
    for (std::size_t i = 0; i < size; i += RunningChecksum::kRoundSize) {
      if (copy != nullptr) {
        mark_round<true>(&base[at + i], &block[at + i], copy + at + i, &marks[i / 64], sums, secret);
      } else {
        mark_round<false>(&base[at + i], &block[at + i], nullptr, &marks[i / 64], sums, secret);
      }
    }
    std::fill(marks.begin() + size / 64, marks.end(), ~std::uint64_t{0});
    for (std::uint64_t left = lines_with_zeros(marks); left != 0; left &= left - 1) {
      const std::size_t line = hwy::Num0BitsBelowLS1Bit_Nonzero64(left);
      out = list_elements<T>(marks[line], at / sizeof(T) + 64 / sizeof(T) * line, out);
    }
  }
  return static_cast<std::size_t>(out - positions);
}

std::size_t find_and_checksum(ByteView base, ByteView block, unsigned width, std::uint32_t* positions,
RunningChecksums& sums, std::uint8_t* copy) {
  return with_element_type(
      width, [&]<typename T>(T) { return find_and_checksum_as<T>(base, block, positions, sums, copy); });
}

void xor_bytes(ByteView a, ByteView b, std::uint8_t* out) {
  std::size_t i = 0;
  for (; i + kVectorSize <= a.size(); i += kVectorSize) {
    hn::StoreU(hn::Xor(hn::LoadU(kBytes, &a[i]), hn::LoadU(kBytes, &b[i])), kBytes, out + i);
  }
  portable_kernels().xor_bytes(a.subspan(i), b.subspan(i), out + i);
}

// Main memory serves two interleaved streams faster than one, so the halves are copied side by side.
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

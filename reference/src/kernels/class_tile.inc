// An index of which elements are in which class, for one cache-sized tile of a block.
// Part of simd.cc, which includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace pulsepack::HWY_NAMESPACE {
namespace {

constexpr std::size_t kTileWords = 256;
constexpr std::size_t kTileElements = 64 * kTileWords;

// Exponents are handled in bytes, which leaves out F64.
bool fits_vectors(ClassWindow window) { return window.width <= 4 && window.exponent_bits <= 8; }

// The top 16 bits of as many elements as a vector has 16-bit lanes.
template <unsigned Width>
HWY_INLINE auto load_top_halves(const std::uint8_t* from) {
  const auto first = hn::BitCast(kHalves, hn::LoadU(kBytes, from));
  if constexpr (Width == 2) {
    return first;
  } else {
    return hn::ConcatOdd(kHalves, hn::BitCast(kHalves, hn::LoadU(kBytes, from + kVectorSize)), first);
  }
}

// One byte for each element, with the exponent in its low bits.
template <unsigned Width>
HWY_INLINE ByteVector load_exponents(const std::uint8_t* from, int exponent_bits) {
  if constexpr (Width == 1) {
    return hn::ShiftRightSame(hn::LoadU(kBytes, from), 7 - exponent_bits);
  } else {
    const auto low = hn::ShiftRightSame(load_top_halves<Width>(from), 15 - exponent_bits);
    const auto high =
        hn::ShiftRightSame(load_top_halves<Width>(from + Width * kVectorSize / 2), 15 - exponent_bits);
    return hn::ConcatEven(kBytes, hn::BitCast(kBytes, high), hn::BitCast(kBytes, low));
  }
}

HWY_INLINE VectorBits top_bit_of_each(ByteVector bytes) {
#if HWY_ARCH_X86
  // Here a mask is the top bit of each byte, whatever the other bits are.
  return bits_of(hn::MaskFromVec(bytes));
#else
  return bits_of(hn::TestBit(bytes, hn::Set(kBytes, std::uint8_t{0x80})));
#endif
}

// The ones in each 64-bit lane of both. Their bytes are below 16.
HWY_INLINE LongVector count_ones(LongVector a, LongVector b) {
  alignas(16) static constexpr std::array<std::uint8_t, 16> kOnes{0, 1, 1, 2, 1, 2, 2, 3,
                                                                  1, 2, 2, 3, 2, 3, 3, 4};
  const auto table = hn::LoadDup128(kBytes, kOnes.data());
  return hn::SumsOf8(hn::Add(hn::TableLookupBytes(table, hn::BitCast(kBytes, a)),
                             hn::TableLookupBytes(table, hn::BitCast(kBytes, b))));
}

// A word is 64 elements, and has a bit for each in every one of these arrays.
using WordBits = std::array<std::uint64_t, kTileWords>;

// Where the members of one class are in a tile.
struct ClassIndex {
  const std::uint64_t* low;
  const std::uint64_t* high;
  const std::uint8_t* counts;

  std::uint64_t members_in(std::size_t word) const { return low[word] & high[word]; }
  std::uint16_t members_before(std::size_t word) const { return load_le<std::uint16_t>(counts + 8 * word); }
  std::uint32_t members() const { return members_before(kTileWords); }
};

// A short tile is padded with zeros, which count as members of class 0.
class ClassTile {
 public:
  ClassTile() {
    for (auto& counts : counts_) counts.front() = 0;
  }

  // Indexes the tile that starts at element `first`, and copies it to its place in `copy` unless that is
  // null.
  void build(ByteView base, std::size_t first, ClassWindow window, std::uint8_t* copy) {
    const std::size_t start = first * window.width;
    const ByteView bytes = base.subspan(start, std::min(base.size() - start, kTileElements * window.width));
    const std::size_t word_size = std::size_t{64} * window.width;
    std::size_t words = bytes.size() / word_size;
    slice(bytes.data(), copy != nullptr ? copy + start : nullptr, 0, words, window);
    if (const ByteView tail = bytes.subspan(words * word_size); !tail.empty()) {
      std::array<std::uint8_t, std::size_t{64} * 4> padded{};
      std::ranges::copy(tail, padded.begin());
      if (copy != nullptr) std::ranges::copy(tail, copy + start + words * word_size);
      slice(padded.data(), nullptr, words, words + 1, window);
      ++words;
    }
    for (std::size_t bit = 0; bit < 4; ++bit)
      std::fill(slice_of(bit).begin() + words, slice_of(bit).end(), 0);
    if (window.classes <= kUsualClasses) {
      count<kUsualClasses / 4>(bytes.data() + bytes.size(), word_size);
    } else {
      count<kMaxClasses / 4>(bytes.data() + bytes.size(), word_size);
    }
  }

  // For a class of the window.
  ClassIndex index_of(unsigned c) const {
    return {low_[c % 4].data(), high_[c / 4].data(),
            reinterpret_cast<const std::uint8_t*>(&counts_[c / 4]) + c % 4 * sizeof(std::uint16_t)};
  }

 private:
  // Slice b holds bit b of each element's class, until count() replaces it.
  WordBits& slice_of(std::size_t bit) { return low_[bit]; }

  void slice(const std::uint8_t* from, std::uint8_t* copy, std::size_t word, std::size_t end,
             ClassWindow window) {
    if (window.width == 1) return slice_as<1, 0>(from, copy, word, end, window);
    if (window.width == 4) return slice_as<4, 0>(from, copy, word, end, window);
    if (window.exponent_bits == 8) return slice_as<2, 8>(from, copy, word, end, window);
    slice_as<2, 0>(from, copy, word, end, window);
  }

  // `ExponentBits` is the window's, or 0 if it is not known when compiling.
  template <unsigned Width, unsigned ExponentBits>
  HWY_NOINLINE void slice_as(const std::uint8_t* from, std::uint8_t* copy, std::size_t word, std::size_t end,
                             ClassWindow window) {
    constexpr std::size_t kWordSize = std::size_t{64} * Width;
    const auto exponent_bits = static_cast<int>(ExponentBits != 0 ? ExponentBits : window.exponent_bits);
    const auto exponent_mask = hn::Set(kBytes, static_cast<std::uint8_t>((1U << exponent_bits) - 1));
    const auto lowest = hn::Set(kBytes, static_cast<std::uint8_t>(window.lowest));
    const auto last_class = hn::Set(kBytes, static_cast<std::uint8_t>(window.classes - 1));
    for (const std::uint8_t* const tile = from; word < end; ++word, from += kWordSize) {
      // The first half of the next tile is fetched here, and the second while counting.
      for (std::size_t i = 0; i < kWordSize / 2; i += 64)
        prefetch_far(tile, kWordSize * kTileWords + kWordSize / 2 * word + i);
      for (std::size_t i = 0; i < 64; i += kVectorSize) {
        const auto exponents = hn::And(load_exponents<Width>(from + Width * i, exponent_bits), exponent_mask);
        const auto classes = hn::Min(hn::SaturatedSub(exponents, lowest), last_class);
        auto raised = hn::BitCast(kBytes, hn::ShiftLeft<4>(hn::BitCast(kHalves, classes)));
        for (std::size_t bit = 4; bit-- > 0; raised = hn::Add(raised, raised))
          store_le(reinterpret_cast<std::uint8_t*>(&slice_of(bit)[word]) + i / 8, top_bit_of_each(raised));
      }
      if (copy != nullptr) {
        for (std::size_t i = 0; i < kWordSize; i += kVectorSize, copy += kVectorSize)
          hn::StoreU(hn::LoadU(kBytes, from + i), kBytes, copy);
      }
    }
  }

  // A group is four classes that share their high two bits.
  template <unsigned Groups>
  HWY_NOINLINE void count(const std::uint8_t* next_tile, std::size_t word_size) {
    const auto nibbles = hn::Set(kLongs, 0x0F0F0F0F0F0F0F0F);
    for (std::size_t word = 0; word < kTileWords; word += kLongLanes) {
      for (std::size_t i = 0; i < kLongLanes; ++i)
        prefetch_far(next_tile, word_size / 2 * (kTileWords + word + i));
      const auto s0 = hn::LoadU(kLongs, &slice_of(0)[word]);
      const auto s1 = hn::LoadU(kLongs, &slice_of(1)[word]);
      const auto s2 = hn::LoadU(kLongs, &slice_of(2)[word]);
      const auto s3 = hn::LoadU(kLongs, &slice_of(3)[word]);
      const auto both = Groups == 4 ? s2 & s3 : hn::Zero(kLongs);
      // GCC cannot construct NEON vectors inside a std::array, which is compiled for another target.
      const LongVector low[4]{hn::Not(s0 | s1), hn::AndNot(s1, s0), hn::AndNot(s0, s1), s0 & s1};
      const LongVector high[4]{hn::Not(s2 | s3), s2 ^ both, s3 ^ both, both};
      for (std::size_t k = 0; k < 4; ++k) hn::StoreU(low[k], kLongs, &low_[k][word]);
#pragma GCC unroll 4
      for (std::size_t group = 0; group < Groups; ++group) {
        hn::StoreU(high[group], kLongs, &high_[group][word]);
        const auto even = high[group] & nibbles;
        const auto odd = hn::ShiftRight<4>(high[group]) & nibbles;
        auto counts = hn::Zero(kLongs);
#pragma GCC unroll 4
        for (std::size_t k = 0; k < 4; ++k) {
          const LongVector members = low[3 - k];
          counts = hn::ShiftLeft<16>(counts) | count_ones(members & even, hn::ShiftRight<4>(members) & odd);
        }
        hn::StoreU(counts, kLongs, &counts_[group][word + 1]);
      }
    }
    // No count passes 16 bits, so one addition serves four.
    std::array<std::uint64_t, Groups> sums{};
#pragma GCC unroll 4
    for (std::size_t word = 1; word <= kTileWords; ++word) {
      for (std::size_t group = 0; group < Groups; ++group)
        counts_[group][word] = sums[group] += counts_[group][word];
    }
  }

  // The elements whose class has these low two bits, and these high two bits.
  alignas(64) std::array<WordBits, 4> low_;
  std::array<WordBits, 4> high_;
  // For each group and word, four 16-bit counts: the members in the tile's earlier words.
  std::array<std::array<std::uint64_t, kTileWords + 8>, 4> counts_;
};

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

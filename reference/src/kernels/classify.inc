// Ranks within classes, and their inverse, from an index that is built one cache-sized tile at a time.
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

HWY_INLINE VectorBits bit_of_each(ByteVector bytes, unsigned bit) {
#if HWY_ARCH_X86
  // Here a mask is the top bit of each byte, whatever the other bits are.
  const auto raised = hn::ShiftLeftSame(hn::BitCast(kHalves, bytes), static_cast<int>(7 - bit));
  return bits_of(hn::MaskFromVec(hn::BitCast(kBytes, raised)));
#else
  return bits_of(hn::TestBit(bytes, hn::Set(kBytes, static_cast<std::uint8_t>(1U << bit))));
#endif
}

// A word is 64 elements. A short last word is padded with zeros, which count as members of class 0.
class ClassTile {
 public:
  // Indexes the tile that starts at element `first`.
  void build(ByteView base, std::size_t first, ClassWindow window) {
    const ByteView rest = base.subspan(first * window.width);
    const ByteView bytes = rest.first(std::min(rest.size(), kTileElements * window.width));
    const std::size_t word_size = std::size_t{64} * window.width;
    words_ = bytes.size() / word_size;
    slice(bytes.data(), 0, window);
    if (bytes.size() % word_size != 0) {
      std::array<std::uint8_t, std::size_t{64} * 4> padded{};
      std::ranges::copy(bytes.subspan(words_ * word_size), padded.begin());
      slice(padded.data(), words_++, window);
    }
    count_members(bytes.data() + bytes.size(), window.width);
    std::fill(before_.begin() + words_ + 1, before_.end(), before_[words_]);
  }

  std::uint32_t members(unsigned c) const { return before_[words_][c]; }

  std::uint32_t rank(unsigned c, std::uint32_t position) const {
    const std::uint64_t earlier = members_in(position / 64, c) & ((std::uint64_t{1} << (position % 64)) - 1);
    return before_[position / 64][c] + static_cast<std::uint32_t>(hwy::PopCount(earlier));
  }

  // 64 times the word that holds the member of this rank, plus its rank within that word.
  std::uint32_t locate(unsigned c, std::uint32_t rank) const {
    const auto* column = reinterpret_cast<const std::uint8_t*>(&before_) + c * sizeof(std::uint16_t);
    std::size_t offset = 0;
    // Splitting four ways halves the chain of loads; branches here could not be predicted.
    for (std::size_t quarter = kTileWords / 4 * sizeof(Row); quarter >= sizeof(Row); quarter /= 4) {
      std::size_t passed = 0;
      for (std::size_t i = 1; i < 4; ++i)
        passed += rank < load_le<std::uint16_t>(column + offset + i * quarter) ? 0 : 1;
      offset += passed * quarter;
    }
    return static_cast<std::uint32_t>(offset / sizeof(Row) * 64) + rank -
           load_le<std::uint16_t>(column + offset);
  }

  std::uint32_t select(unsigned c, std::uint32_t located) const {
    return located / 64 * 64 + select_bit(members_in(located / 64, c), located % 64);
  }

 private:
  using Row = std::array<std::uint16_t, kMaxClasses>;

  std::uint64_t members_in(std::size_t word, unsigned c) const {
    std::uint64_t members = ~std::uint64_t{0};
    for (unsigned bit = 0; bit < 4; ++bit) members &= slices_[word][bit] ^ (std::uint64_t{c >> bit & 1} - 1);
    return members;
  }

  // Fills the slices from `word` up to words_.
  void slice(const std::uint8_t* from, std::size_t word, ClassWindow window) {
    if (window.width == 1) return slice_as<1>(from, word, window);
    if (window.width == 2) return slice_as<2>(from, word, window);
    slice_as<4>(from, word, window);
  }

  template <unsigned Width>
  void slice_as(const std::uint8_t* from, std::size_t word, ClassWindow window) {
    const auto exponent_mask = hn::Set(kBytes, static_cast<std::uint8_t>((1U << window.exponent_bits) - 1));
    const auto lowest = hn::Set(kBytes, static_cast<std::uint8_t>(window.lowest));
    const auto last_class = hn::Set(kBytes, static_cast<std::uint8_t>(window.classes - 1));
    for (const std::size_t end = words_; word < end; ++word) {
      for (std::size_t i = 0; i < 64; i += kVectorSize, from += Width * kVectorSize) {
        const auto exponents =
            hn::And(load_exponents<Width>(from, static_cast<int>(window.exponent_bits)), exponent_mask);
        const auto classes = hn::Min(hn::SaturatedSub(exponents, lowest), last_class);
        for (unsigned bit = 0; bit < 4; ++bit) {
          store_le(reinterpret_cast<std::uint8_t*>(&slices_[word][bit]) + i / 8, bit_of_each(classes, bit));
        }
      }
    }
  }

  // Counting leaves the memory system idle, so this fetches the next tile meanwhile.
  void count_members(const std::uint8_t* next_tile, std::size_t width) {
    for (std::size_t word = 0; word < words_; ++word) {
      prefetch(next_tile, 64 * width * word);
      prefetch(next_tile, 64 * width * word + 32 * width);
      const std::array<std::uint64_t, 4>& s = slices_[word];
      const std::array<std::uint64_t, 4> low{~(s[0] | s[1]), s[0] & ~s[1], ~s[0] & s[1], s[0] & s[1]};
      const std::array<std::uint64_t, 4> high{~(s[2] | s[3]), s[2] & ~s[3], ~s[2] & s[3], s[2] & s[3]};
      for (unsigned c = 0; c < kMaxClasses; ++c) {
        before_[word + 1][c] = static_cast<std::uint16_t>(hwy::PopCount(low[c % 4] & high[c / 4]));
      }
    }
    const hn::CappedTag<std::uint16_t, kMaxClasses> row;
    for (std::size_t c = 0; c < kMaxClasses; c += hn::Lanes(row)) {
      auto sum = hn::Zero(row);
      hn::StoreU(sum, row, &before_[0][c]);
      for (std::size_t word = 1, end = words_; word <= end; ++word) {
        sum = hn::Add(sum, hn::LoadU(row, &before_[word][c]));
        hn::StoreU(sum, row, &before_[word][c]);
      }
    }
  }

  // Slice b of a word holds bit b of each element's class.
  alignas(64) std::array<std::array<std::uint64_t, 4>, kTileWords> slices_;
  // For each word and class, the members in the tile's earlier words.
  std::array<Row, kTileWords + 1> before_;
  std::size_t words_ = 0;
};

template <typename T>
void rank_in_classes_as(ByteView base, ClassWindow window, ConstIndexList positions, std::uint32_t* ranks) {
  ClassTile tile;
  std::array<std::uint32_t, kMaxClasses> seen{};
  auto next = positions.begin();
  for (std::uint32_t first = 0; next != positions.end(); first += kTileElements) {
    tile.build(base, first, window);
    for (; next != positions.end() && *next < first + kTileElements; ++next) {
      const unsigned c = window.class_of(element_at<T>(base, *next));
      *ranks++ = seen[c] + tile.rank(c, *next - first);
    }
    for (unsigned c = 0; c < kMaxClasses; ++c) seen[c] += tile.members(c);
  }
}

void rank_in_classes(ByteView base, ClassWindow window, ConstIndexList positions, std::uint32_t* ranks) {
  if (!fits_vectors(window)) return portable_kernels().rank_in_classes(base, window, positions, ranks);
  with_element_type(window.width,
                    [=]<typename T>(T) { rank_in_classes_as<T>(base, window, positions, ranks); });
}

// Converts those of `ranks` that fall in the tile, and returns how many do. `seen` members came before it.
std::size_t select_in_tile(const ClassTile& tile, std::uint32_t first, unsigned c, std::uint32_t seen,
                           IndexList ranks) {
  const std::uint32_t members = tile.members(c);
  std::size_t count = 0;
  // Two short loops let the processor overlap more of these long chains than one would.
  for (; count < ranks.size() && ranks[count] - seen < members; ++count)
    ranks[count] = tile.locate(c, ranks[count] - seen);
  for (std::uint32_t& located : ranks.first(count)) located = first + tile.select(c, located);
  return count;
}

bool select_in_classes(ByteView base, ClassWindow window, const IndexList* ranks) {
  if (!fits_vectors(window)) return portable_kernels().select_in_classes(base, window, ranks);
  const std::size_t elements = base.size() / window.width;
  ClassTile tile;
  std::array<std::uint32_t, kMaxClasses> seen{};
  std::array<std::size_t, kMaxClasses> done{};
  for (std::uint32_t first = 0; first < elements; first += kTileElements) {
    tile.build(base, first, window);
    for (unsigned c = 0; c < window.classes; ++c) {
      done[c] += select_in_tile(tile, first, c, seen[c], ranks[c].subspan(done[c]));
      seen[c] += tile.members(c);
    }
  }
  for (unsigned c = 0; c < window.classes; ++c) {
    if (done[c] < ranks[c].size()) return false;
  }
  const bool chose_padding = !ranks[0].empty() && ranks[0].back() >= elements;
  return !chose_padding;
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#include <algorithm>

#include "kernels/elements.h"
#include "kernels/portable.h"

namespace pulsepack::portable {
namespace {

constexpr std::size_t kWordElements = 48;
constexpr std::size_t kTileWords = 256;
constexpr std::size_t kTileElements = kWordElements * kTileWords;

// How many members each class has before each word of a tile.
template <typename T>
class TileCounts {
 public:
  TileCounts(ByteView base, ClassWindow window) : base_(base), window_(window) {
    for (unsigned key = 0; key < ones_.size(); ++key) {
      classes_[key] = static_cast<std::uint8_t>(window.class_of_exponent(key % (1U << window.exponent_bits)));
      ones_[key] = std::uint64_t{1} << 4 * classes_[key];
    }
  }

  // One addition counts an element, since each class has a 4-bit counter in the sum. Twelve elements cannot
  // overflow it.
  void build(std::size_t first) {
    first_ = first;
    end_ = std::min(first + kTileElements, base_.size() / sizeof(T));
    words_ = divide_up(end_ - first, kWordElements);
    const unsigned shift = window_.exponent_shift();
    const bool is_usual = sizeof(T) > 1 && shift == kUsualShift;
    for (std::size_t word = 0; word < words_; ++word) {
      const std::size_t start = first + word * kWordElements;
      if (end_ - start < kWordElements || window_.exponent_bits > 8) {
        before_[word + 1] = before_[word];
        for (std::size_t i = start; i < std::min(end_, start + kWordElements); ++i)
          ++before_[word + 1][class_at(i)];
      } else if (is_usual) {
        add_word(word, start, std::integral_constant<unsigned, kUsualShift>());
      } else {
        add_word(word, start, shift);
      }
    }
  }

  std::size_t end() const { return end_; }
  std::uint32_t members(unsigned c) const { return before_[words_][c]; }

  // For ascending positions. Counting resumes from the previous position, so each word is scanned once.
  std::uint32_t rank_of(std::size_t position, unsigned c) {
    const std::size_t word = (position - first_) / kWordElements;
    if (const std::size_t start = first_ + word * kWordElements; walked_ <= start) {
      walked_ = start;
      walk_counts_ = before_[word];
    }
    for (; walked_ < position; ++walked_) ++walk_counts_[class_at(walked_)];
    return walk_counts_[c];
  }

  // Converts those of the ascending `ranks` that fall in the tile, and returns how many do. `seen` members of
  // the class came before it.
  std::size_t select(unsigned c, std::uint32_t seen, IndexList ranks) const {
    std::size_t done = 0;
    for (std::size_t word = 0; done < ranks.size() && ranks[done] - seen < members(c); ++word) {
      while (before_[word + 1][c] <= ranks[done] - seen) ++word;
      std::uint32_t passed = before_[word][c];
      auto position = static_cast<std::uint32_t>(first_ + word * kWordElements);
      for (; done < ranks.size() && ranks[done] - seen < before_[word + 1][c]; ++done) {
        for (const std::uint32_t rank = ranks[done] - seen; passed <= rank; ++position)
          passed += class_at(position) == c ? 1 : 0;
        ranks[done] = position - 1;
      }
    }
    return done;
  }

 private:
  static constexpr unsigned kUsualShift = sizeof(T) > 1 ? 8 * sizeof(T) - 9 : 0;

  unsigned class_at(std::size_t position) const {
    const T element = element_at<T>(base_, position);
    return window_.exponent_bits > 8 ? window_.class_of(element)
                                     : classes_[element >> window_.exponent_shift()];
  }

  template <typename Shift>
  void add_word(std::size_t word, std::size_t start, Shift shift) {
    constexpr std::uint64_t kLowNibbles = 0x0F0F0F0F0F0F0F0F;
    const std::uint8_t* const from = &base_[start * sizeof(T)];
    std::array<std::uint64_t, 2> sums{};  // a byte for each even class, and for each odd one
    for (std::size_t part = 0; part < kWordElements; part += 12) {
      std::uint64_t sum = 0;
#pragma GCC unroll 12
      for (std::size_t i = part; i < part + 12; ++i) sum += ones_[load_le<T>(from + i * sizeof(T)) >> shift];
      sums[0] += sum & kLowNibbles;
      sums[1] += sum >> 4 & kLowNibbles;
    }
    const auto counts = std::bit_cast<std::array<std::uint8_t, kMaxClasses>>(sums);
    for (std::size_t c = 0; c < kMaxClasses; ++c)
      before_[word + 1][c] = static_cast<std::uint16_t>(before_[word][c] + counts[c % 2 * 8 + c / 2]);
  }

  ByteView base_;
  ClassWindow window_;
  // By sign and exponent.
  std::array<std::uint8_t, 512> classes_;
  std::array<std::uint64_t, 512> ones_;
  std::array<std::array<std::uint16_t, kMaxClasses>, kTileWords + 1> before_{};
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  std::size_t words_ = 0;
  std::size_t walked_ = 0;
  std::array<std::uint16_t, kMaxClasses> walk_counts_{};
};

}  // namespace

void sort_into_classes(ByteView base, ClassWindow window, ConstIndexList positions, ByteView olds,
                       ByteView news, SortedChanges out) {
  with_element_type(window.width, [&]<typename T>(T) {
    TileCounts<T> tile(base, window);
    std::array<std::uint32_t, kMaxClasses> seen{};
    for (std::size_t i = 0; i < positions.size();) {
      for (tile.build(tile.end()); i < positions.size() && positions[i] < tile.end(); ++i) {
        const T old = element_at<T>(olds, i);
        const unsigned c = window.class_of(old);
        const std::uint32_t at = out.next[c]++;
        out.ranks[at] = seen[c] + tile.rank_of(positions[i], c);
        set_element(out.olds, at, old);
        set_element(out.news, at, element_at<T>(news, i));
      }
      for (unsigned c = 0; c < window.classes; ++c) seen[c] += tile.members(c);
    }
  });
}

bool select_in_classes(ByteView base, ClassWindow window, const IndexList* ranks, std::uint8_t* copy) {
  if (copy != nullptr) std::ranges::copy(base, copy);
  std::array<IndexList, kMaxClasses> left;
  std::copy_n(ranks, window.classes, left.begin());
  with_element_type(window.width, [&]<typename T>(T) {
    TileCounts<T> tile(base, window);
    std::array<std::uint32_t, kMaxClasses> seen{};
    while (tile.end() < base.size() / sizeof(T)) {
      tile.build(tile.end());
      for (unsigned c = 0; c < window.classes; ++c) {
        left[c] = left[c].subspan(tile.select(c, seen[c], left[c]));
        seen[c] += tile.members(c);
      }
    }
  });
  return std::ranges::all_of(left, &IndexList::empty);
}

}  // namespace pulsepack::portable

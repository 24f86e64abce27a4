#include "codec/block_change.h"

#include "kernels/elements.h"

namespace pulsepack {
namespace {

void sort_positions(IndexList positions, std::size_t limit) {
  // A bit for each position, and a bit for each word of those that is not zero.
  thread_local std::vector<std::uint64_t> words;
  words.resize(std::max(words.size(), divide_up(limit, 64)));
  std::vector<std::uint64_t> used(divide_up(limit, std::size_t{64} * 64));
  for (const std::uint32_t position : positions) {
    words[position / 64] |= std::uint64_t{1} << position % 64;
    used[position / 64 / 64] |= std::uint64_t{1} << position / 64 % 64;
  }
  auto out = positions.begin();
  for (std::size_t group = 0; group < used.size(); ++group) {
    // Each iteration takes one position, and moves on to the next word without a branch.
    for (std::uint64_t left = used[group]; left != 0;) {
      const std::size_t word = 64 * group + static_cast<unsigned>(std::countr_zero(left));
      *out++ = static_cast<std::uint32_t>(64 * word + static_cast<unsigned>(std::countr_zero(words[word])));
      words[word] &= words[word] - 1;
      left &= left - (words[word] == 0 ? 1 : 0);
    }
  }
}

}  // namespace

void BlockChange::apply_to(MutableByteView block) const {
  if (positions.empty()) {
    std::copy_n(values.data(), values.size(), block.data());
    return;
  }
  with_element_type(values.size() / positions.size(), [block, at = positions, from = values]<typename T>(T) {
    // The hardware prefetcher cannot predict these addresses.
    constexpr std::size_t kAhead = 32;
    for (std::size_t i = 0; i < at.size(); ++i) {
      if (i + kAhead < at.size()) __builtin_prefetch(block.data() + at[i + kAhead] * sizeof(T), 1);
      set_element(block, at[i], element_at<T>(from, i));
    }
  });
}

BlockChange ascending(BlockChange change, ByteView result) {
  if (std::ranges::is_sorted(change.positions)) return change;
  thread_local std::vector<std::uint32_t> positions;
  thread_local Bytes values;
  positions.assign(change.positions.begin(), change.positions.end());
  values.resize(change.values.size());
  const std::size_t width = values.size() / positions.size();
  sort_positions(positions, result.size() / width);
  with_element_type(width,
                    [result, at = ConstIndexList(positions), to = MutableByteView(values)]<typename T>(T) {
                      for (std::size_t i = 0; i < at.size(); ++i)
                        set_element(to, i, element_at<T>(result, at[i]));
                    });
  return {positions, values};
}

}  // namespace pulsepack

#include "codec/changes.h"

#include "kernels/elements.h"

namespace pulsepack {
namespace {

// Small enough that the changed elements are still in a near cache when they are copied out.
constexpr std::size_t kCompareChunk = 16 * kKiB;

// Copies out the elements at `positions`, which count from `first` on entry and from 0 afterwards.
template <typename T>
void gather_changes(ByteView base, ByteView block, std::uint32_t first, IndexList positions,
                    MutableByteView olds, MutableByteView news) {
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const std::uint32_t position = positions[i] += first;
    set_element(olds, i, element_at<T>(base, position));
    set_element(news, i, element_at<T>(block, position));
  }
}

}  // namespace

Changes ChangeFinder::find(ByteView base, ByteView block, ElementFormat format, ChecksumPair* checksums) {
  const unsigned width = format.width;
  const IndexList positions = positions_.take(block.size() / width);
  const MutableByteView olds = olds_.take(block.size());
  const MutableByteView news = news_.take(block.size());
  std::size_t count = 0;
  const auto compare = [&](std::size_t at, std::size_t size) {
    const IndexList found = positions.subspan(
        count,
        kernels().find_changes(base.subspan(at, size), block.subspan(at, size), width, &positions[count]));
    with_element_type(width, [&]<typename T>(T) {
      gather_changes<T>(base, block, static_cast<std::uint32_t>(at / sizeof(T)), found,
                        olds.subspan(count * sizeof(T)), news.subspan(count * sizeof(T)));
    });
    count += found.size();
  };
  if (checksums != nullptr) {
    *checksums = kernels().checksum_in_step(base, block, compare);
  } else {
    for (std::size_t at = 0; at < block.size(); at += kCompareChunk)
      compare(at, std::min(kCompareChunk, block.size() - at));
  }
  return {base, block, format, positions.first(count), olds.first(count * width), news.first(count * width)};
}

}  // namespace pulsepack

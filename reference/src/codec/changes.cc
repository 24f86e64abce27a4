#include "codec/changes.h"

#include "kernels/elements.h"

namespace pulsepack {
namespace {

// Small enough that the changed elements are still in the L1 or L2 cache when they are copied out.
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

Changes ChangeFinder::find(ByteView base, ByteView source, ElementFormat format, ChecksumPair* checksums,
                           MutableByteView copy) {
  const ByteView block = copy.empty() ? source : copy;
  const unsigned width = format.width;
  const IndexList positions = positions_.take(block.size() / width);
  const MutableByteView olds = olds_.take(block.size());
  const MutableByteView news = news_.take(block.size());
  std::size_t count = 0;
  RunningChecksums sums;
  const std::size_t summed = checksums != nullptr ? RunningChecksum::size_in_rounds(block.size()) : 0;
  if (!copy.empty()) kernels().copy_bytes(source.subspan(summed), &copy[summed]);
  for (std::size_t at = 0, size = 0; at < block.size(); at += size) {
    size = std::min(kCompareChunk, (at < summed ? summed : block.size()) - at);
    const ByteView before = base.subspan(at, size);
    const std::size_t found =
        at < summed ? kernels().find_and_checksum(before, source.subspan(at, size), width, &positions[count],
                                                  sums, copy.empty() ? nullptr : &copy[at])
                    : kernels().find_changes(before, block.subspan(at, size), width, &positions[count]);
    with_element_type(width, [&]<typename T>(T) {
      gather_changes<T>(base, block, static_cast<std::uint32_t>(at / sizeof(T)),
                        positions.subspan(count, found), olds.subspan(count * sizeof(T)),
                        news.subspan(count * sizeof(T)));
    });
    count += found;
  }
  if (checksums != nullptr)
    *checksums = {sums.base.finish(base, base.size()).checksum, sums.block.finish(block, block.size())};
  return {base, block, format, positions.first(count), olds.first(count * width), news.first(count * width)};
}

}  // namespace pulsepack

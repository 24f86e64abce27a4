#include "codec/changes.h"

#include "kernels/elements.h"

namespace pulsepack {
namespace {

// Small enough that the changed elements are still in a near cache when they are copied out.
constexpr std::size_t kCompareChunk = 16 * kKiB;

void gather_elements(ByteView from, unsigned width, ConstIndexList positions, MutableByteView to) {
  if (positions.size() * width == from.size()) {
    std::memcpy(to.data(), from.data(), from.size());
    return;
  }
  with_element_type(width, [=]<typename T>(T) {
    for (std::size_t i = 0; i < positions.size(); ++i) set_element(to, i, element_at<T>(from, positions[i]));
  });
}

}  // namespace

Changes ChangeFinder::find(ByteView base, ByteView block, ElementFormat format) {
  const unsigned width = format.width;
  const IndexList positions = positions_.take(block.size() / width);
  const MutableByteView olds = olds_.take(block.size());
  const MutableByteView news = news_.take(block.size());
  std::size_t count = 0;
  for (std::size_t at = 0; at < block.size(); at += kCompareChunk) {
    const ByteView before = base.subspan(at, std::min(kCompareChunk, block.size() - at));
    const ByteView after = block.subspan(at, before.size());
    const IndexList found =
        positions.subspan(count, kernels().find_changes(before, after, width, &positions[count]));
    gather_elements(before, width, found, olds.subspan(count * width));
    gather_elements(after, width, found, news.subspan(count * width));
    const auto first = static_cast<std::uint32_t>(at / width);
    for (std::uint32_t& position : found) position += first;
    count += found.size();
  }
  return {base, block, format, positions.first(count), olds.first(count * width), news.first(count * width)};
}

}  // namespace pulsepack

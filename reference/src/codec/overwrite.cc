#include "codec/overwrite.h"

#include "codec/varint.h"
#include "kernels/elements.h"

namespace pulsepack {

void OverwriteCoder::put(const Changes& changes, PlaneWriter& planes, Bytes& to) {
  const ConstIndexList positions = changes.positions;
  const std::size_t count = positions.size();
  append_varint(to, count);

  const IndexList gaps = indexes_.take(count);
  std::uint32_t used_bits = gaps[0] = positions[0];
  for (std::size_t i = 1; i < count; ++i) used_bits |= gaps[i] = positions[i] - positions[i - 1] - 1;
  const unsigned gap_width = std::bit_ceil(static_cast<unsigned>(std::bit_width(used_bits) + 7) / 8);
  const MutableByteView narrowed = gaps_.take(count * gap_width);
  with_element_type(gap_width, [=]<typename T>(T) {
    for (std::size_t i = 0; i < count; ++i) set_element(narrowed, i, static_cast<T>(gaps[i]));
  });
  planes.put(narrowed, {gap_width, false}, Texture::noise, to);

  planes.put(changes.news, plane_format_of(changes.format), texture_of(changes.format), to);
}

BlockChange OverwriteCoder::take(ByteReader& from, PlaneReader& planes, std::size_t block_size) {
  const std::size_t count = take_varint(from);
  if (count == 0 || count > block_size) {
    fail(ErrorClass::malformed, "an overwrite payload has {} changes for {} bytes", count, block_size);
  }
  const PlaneFormat gap_format = take_plane_format(from);
  const MutableByteView gaps = gaps_.take(count * gap_format.width);
  planes.take(from, gap_format, gaps);

  const PlaneFormat format = take_plane_format(from);
  const std::uint32_t elements = count_elements(block_size, format.width);
  const MutableByteView values = values_.take(count * format.width);
  planes.take(from, format, values);

  return {take_positions(gaps, gap_format.width, elements), values};
}

ConstIndexList OverwriteCoder::take_positions(ByteView gaps, unsigned gap_width, std::uint32_t limit) {
  const IndexList positions = indexes_.take(gaps.size() / gap_width);
  with_element_type(gap_width, [=]<typename T>(T) {
    std::uint32_t next = 0;
    for (std::size_t i = 0; i < positions.size(); ++i) {
      const std::uint64_t gap = element_at<T>(gaps, i);
      if (gap >= limit - next) fail(ErrorClass::malformed, "an overwritten position is past the block's end");
      next += static_cast<std::uint32_t>(gap);
      positions[i] = next++;
    }
  });
  return positions;
}

void overwrite_copy(ByteView base, BlockChange change, MutableByteView block) {
  if (base.data() == block.data()) return change.apply_to(block);
  // Each piece is changed while it is still in cache.
  constexpr std::size_t kPieceSize = 128 * kKiB;
  with_element_type(change.values.size() / change.positions.size(), [=]<typename T>(T) {
    for (std::size_t at = 0, i = 0; at < block.size(); at += kPieceSize) {
      kernels().copy_bytes(base.subspan(at, std::min(kPieceSize, block.size() - at)), &block[at]);
      for (; i < change.positions.size() && change.positions[i] < (at + kPieceSize) / sizeof(T); ++i)
        set_element(block, change.positions[i], element_at<T>(change.values, i));
    }
  });
}

}  // namespace pulsepack

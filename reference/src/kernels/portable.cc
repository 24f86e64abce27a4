#include "kernels/portable.h"

#include <array>

#include "base/sha256.h"
#include "kernels/elements.h"
#include "kernels/leaf_hash.h"

namespace pulsepack {
namespace portable {
namespace {

std::size_t find_changes(ByteView base, ByteView block, unsigned width, std::uint32_t* positions) {
  return with_element_type(width, [=]<typename T>(T) {
    constexpr std::size_t kStride = 32;
    std::size_t found = 0;
    for (std::size_t at = 0; at < block.size(); at += kStride) {
      const std::size_t end = std::min(at + kStride, block.size());
      if (end - at == kStride && std::memcmp(&base[at], &block[at], kStride) == 0) continue;
      for (std::size_t i = at / sizeof(T); i < end / sizeof(T); ++i) {
        positions[found] = static_cast<std::uint32_t>(i);
        found += element_at<T>(base, i) != element_at<T>(block, i) ? 1 : 0;
      }
    }
    return found;
  });
}

std::size_t find_and_checksum(ByteView base, ByteView block, unsigned width, std::uint32_t* positions,
                              RunningChecksums& sums, std::uint8_t* copy) {
  if (copy != nullptr)
    block = {static_cast<std::uint8_t*>(std::memcpy(copy, block.data(), block.size())), block.size()};
  sums.base.add_rounds(base);
  sums.block.add_rounds(block);
  return find_changes(base, block, width, positions);
}

void xor_bytes(ByteView a, ByteView b, std::uint8_t* out) {
  for (std::size_t i = 0; i < a.size(); ++i) out[i] = a[i] ^ b[i];
}

void copy_bytes(ByteView from, std::uint8_t* to) { std::copy_n(from.data(), from.size(), to); }

void split_planes(ByteView elements, PlaneFormat format, std::uint8_t* const* planes) {
  with_element_type(format.width, [=]<typename T>(T) {
    for (std::size_t i = 0; i < elements.size() / sizeof(T); ++i) {
      const T value = std::rotl(element_at<T>(elements, i), format.rotated ? 1 : 0);
      for (unsigned j = 0; j < sizeof(T); ++j) planes[j][i] = static_cast<std::uint8_t>(value >> (8 * j));
    }
  });
}

void join_planes(const std::uint8_t* const* planes, PlaneFormat format, MutableByteView elements) {
  with_element_type(format.width, [=]<typename T>(T) {
    for (std::size_t i = 0; i < elements.size() / sizeof(T); ++i) {
      T value = 0;
      for (unsigned j = 0; j < sizeof(T); ++j) value |= static_cast<T>(T{planes[j][i]} << (8 * j));
      set_element(elements, i, std::rotr(value, format.rotated ? 1 : 0));
    }
  });
}

Xxh3 checksum_changed(ByteView base, unsigned width, ConstIndexList positions, ByteView values) {
  Bytes result(base.begin(), base.end());
  with_element_type(width, [&]<typename T>(T) {
    for (std::size_t i = 0; i < positions.size(); ++i)
      set_element(result, positions[i], element_at<T>(values, i));
  });
  return library_xxh3(result);
}

void hash_leaves(ByteView bytes, std::span<Digest> out, ByteView /*upcoming*/) {
  constexpr std::array<std::uint8_t, 1> kLeafLabel{0};
  Sha256 hash;
  for (Digest& digest : out) {
    const ByteView leaf = bytes.first(std::min(kLeafSize, bytes.size()));
    digest = hash.update(leaf).update(kLeafLabel).finish();
    bytes = bytes.subspan(leaf.size());
  }
}

void hash_messages(std::span<const ByteView> messages, std::span<Digest> out) {
  std::ranges::transform(messages, out.begin(), sha256);
}

constexpr KernelSet kSet{"portable",        find_changes,      find_and_checksum, xor_bytes,   copy_bytes,
                         sort_into_classes, select_in_classes, split_planes,      join_planes, library_xxh3,
                         checksum_changed,  hash_leaves,       hash_messages};

}  // namespace
}  // namespace portable

const KernelSet& portable_kernels() { return portable::kSet; }

}  // namespace pulsepack

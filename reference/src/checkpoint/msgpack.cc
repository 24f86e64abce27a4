// Flax saves a tree of arrays as one MessagePack map, in a file that may have no extension.
#include <algorithm>
#include <cctype>

#include "checkpoint/cut_files.h"
#include "checkpoint/field_reader.h"

namespace pulsepack {
namespace {

std::uint64_t big_endian(FieldReader& reader, std::size_t size) {
  std::uint64_t value = 0;
  for (const std::uint8_t byte : reader.take(size)) value = value << 8 | byte;
  return value;
}

// Steps over one value's own bytes, and returns the number of values inside it.
std::uint64_t skip_value(FieldReader& reader) {
  const std::uint64_t type = reader.number(1);
  const auto skip_sized = [&](std::uint64_t first_type, std::uint64_t extra) {
    reader.skip(big_endian(reader, std::size_t{1} << (type - first_type)) + extra);
  };
  if (type >= 0x80 && type <= 0x9f) return (type & 0xf) * (type <= 0x8f ? 2 : 1);
  if (type >= 0xdc && type <= 0xdf) return big_endian(reader, type % 2 == 0 ? 2 : 4) * (type >= 0xde ? 2 : 1);
  reader.require(type != 0xc1);
  if (type >= 0xa0 && type <= 0xbf) reader.skip(type & 0x1f);
  if (type >= 0xc4 && type <= 0xc6) skip_sized(0xc4, 0);
  if (type >= 0xc7 && type <= 0xc9) skip_sized(0xc7, 1);
  if (type >= 0xca && type <= 0xd3) reader.skip(std::uint64_t{1} << (type % 4));
  if (type >= 0xd4 && type <= 0xd8) reader.skip(1 + (std::uint64_t{1} << (type - 0xd4)));
  if (type >= 0xd9 && type <= 0xdb) skip_sized(0xd9, 0);
  return 0;
}

}  // namespace

bool starts_like_msgpack_tree(std::string_view start) {
  constexpr std::size_t kShortestKey = 4;
  const std::size_t header = start.starts_with('\xde') ? 3 : 1;
  if (start.size() <= header || (header == 1 && (start[0] & 0xf0) != 0x80) || (start[header] & 0xe0) != 0xa0)
    return false;
  const std::string_view key = start.substr(header + 1, start[header] & 0x1f);
  return key.size() >= kShortestKey &&
         std::ranges::all_of(key, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

Cut msgpack_cut(const ContainerFile& file) {
  FieldReader reader(file, kSizeCap);
  std::uint64_t left = 1;
  for (std::uint64_t seen = 0; left != 0 && reader.is_valid() && seen < kMostContainerEntries; ++seen)
    left += skip_value(reader) - 1;
  return reader.ran_out() ? Cut("it ends inside a MessagePack value") : std::nullopt;
}

}  // namespace pulsepack

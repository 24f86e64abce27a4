// GGUF, versions 2 and 3, little-endian: keys with values, then a table of tensors, then their data.
#include <algorithm>
#include <bit>

#include "checkpoint/cut_files.h"
#include "checkpoint/field_reader.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kLargestHeader = 256 * kMiB;
constexpr unsigned kDeepestArray = 4;
constexpr std::uint32_t kMostDimensions = 8;
constexpr std::uint32_t kUint32 = 4;
constexpr std::uint32_t kString = 8;
constexpr std::uint32_t kArray = 9;
// By type of value; 0 for strings and arrays.
constexpr std::array<std::uint64_t, 13> kValueSizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

struct GgmlType {
  unsigned id;
  unsigned block_elements;
  unsigned block_size;
};

constexpr GgmlType kGgmlTypes[] = {
    {0, 1, 4},      {1, 1, 2},      {2, 32, 18},   {3, 32, 20},    {6, 32, 22},    {7, 32, 24},
    {8, 32, 34},    {9, 32, 36},    {10, 256, 84}, {11, 256, 110}, {12, 256, 144}, {13, 256, 176},
    {14, 256, 210}, {15, 256, 292}, {16, 256, 66}, {17, 256, 74},  {18, 256, 98},  {19, 256, 50},
    {20, 32, 18},   {21, 256, 110}, {22, 256, 82}, {23, 256, 136}, {24, 1, 1},     {25, 1, 2},
    {26, 1, 4},     {27, 1, 8},     {28, 1, 8},    {29, 256, 56},  {30, 1, 2},     {34, 256, 54},
    {35, 256, 66},  {39, 32, 17},   {40, 64, 36},  {41, 128, 18}};

// A type that is newer than the table takes at least a bit for each element.
std::uint64_t least_tensor_size(std::uint64_t type, std::uint64_t elements) {
  const auto* known = std::ranges::find(kGgmlTypes, type, &GgmlType::id);
  if (known == std::end(kGgmlTypes)) return elements / 8;
  return capped_product(elements / known->block_elements, known->block_size);
}

bool skip_key_and_compare(FieldReader& header, std::string_view key) {
  const std::uint64_t size = header.number(8);
  if (size == key.size()) return text_of(header.take(size)) == key;
  header.skip(size);
  return false;
}

void skip_values(FieldReader& header, std::uint64_t type, std::uint64_t count, unsigned depth = 0) {
  header.require(type < kValueSizes.size() && depth <= kDeepestArray);
  if (header.is_valid() && kValueSizes[type] != 0) return header.skip(count, kValueSizes[type]);
  for (std::uint64_t i = 0; i < count && header.is_valid(); ++i) {
    if (type == kString) header.skip(header.number(8));
    if (type != kArray) continue;
    const std::uint64_t inner_type = header.number(4);
    skip_values(header, inner_type, header.number(8), depth + 1);
  }
}

struct GgufHeader {
  // Values become segments too, because a tokenizer takes megabytes, and shifts as the tensors do.
  std::vector<Segment> parts;
  std::vector<std::uint64_t> offsets;  // of the tensors, from `data_start`
  std::uint64_t data_start = 0;
  std::uint64_t data_size = 0;
};

// Means nothing unless `header` is valid afterwards.
GgufHeader read_gguf_header(FieldReader& header) {
  header.skip(4);
  const std::uint64_t version = header.number(4);
  header.require(version == 2 || version == 3);
  const std::uint64_t tensor_count = header.number(8);
  const std::uint64_t key_count = header.number(8);
  header.require(std::max(tensor_count, key_count) <= kMostContainerEntries);

  GgufHeader found;
  std::uint64_t alignment = 32;
  for (std::uint64_t i = 0; i < key_count && header.is_valid(); ++i) {
    const bool is_alignment = skip_key_and_compare(header, "general.alignment");
    const std::uint64_t type = header.number(4);
    const std::uint64_t start = header.position();
    if (is_alignment && type == kUint32) {
      alignment = header.number(4);
    } else {
      skip_values(header, type, 1);
    }
    found.parts.push_back({start, header.position() - start});
  }
  const std::uint64_t table_start = header.position();
  for (std::uint64_t i = 0; i < tensor_count && header.is_valid(); ++i) {
    skip_values(header, kString, 1);
    const std::uint64_t dimensions = header.number(4);
    header.require(dimensions <= kMostDimensions);
    std::uint64_t elements = 1;
    for (std::uint64_t j = 0; j < dimensions && header.is_valid(); ++j)
      elements = capped_product(elements, header.number(8));
    const std::uint64_t size = least_tensor_size(header.number(4), elements);
    found.offsets.push_back(header.number(8));
    found.data_size = std::max(found.data_size, capped_sum(found.offsets.back(), size));
  }
  header.require(std::has_single_bit(alignment));
  found.parts.push_back({table_start, header.position() - table_start});
  if (header.is_valid()) found.data_start = divide_up(header.position(), alignment) * alignment;
  return found;
}

}  // namespace

std::vector<Segment> gguf_tensors(const ContainerFile& file) {
  FieldReader reader(file, kLargestHeader);
  auto [segments, offsets, data_start, data_size] = read_gguf_header(reader);
  if (!reader.is_valid() || capped_sum(data_start, data_size) > file.size) return {};
  // Each tensor reaches to the next one, which is right for unknown types too.
  offsets.push_back(file.size - data_start);
  std::ranges::sort(offsets);
  for (std::size_t i = 1; i < offsets.size(); ++i)
    segments.push_back({data_start + offsets[i - 1], offsets[i] - offsets[i - 1]});
  return std::move(segments);
}

Cut gguf_cut(const ContainerFile& file) {
  FieldReader reader(file, kLargestHeader);
  const GgufHeader header = read_gguf_header(reader);
  if (reader.ran_out()) return "it ends inside its GGUF header";
  if (!reader.is_valid() || header.data_size == 0) return std::nullopt;
  return cut_before(file.size, capped_sum(header.data_start, header.data_size), "its GGUF header");
}

}  // namespace pulsepack

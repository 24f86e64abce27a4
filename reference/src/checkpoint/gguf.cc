// GGUF, versions 2 and 3, little-endian: keys with values, then a table of tensors, then their data.
#include <algorithm>
#include <bit>

#include "checkpoint/containers.h"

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

// After anything invalid, it only gives zeros.
class HeaderReader {
 public:
  explicit HeaderReader(const ContainerFile& file)
      : end_(std::min(file.size, kLargestHeader)), window_(file, end_, 64 * kKiB) {}

  bool is_valid() const { return is_valid_; }
  std::uint64_t position() const { return position_; }
  void require(bool condition) { is_valid_ = is_valid_ && condition; }

  void skip(std::uint64_t count, std::uint64_t size = 1) {
    require(count <= (end_ - position_) / size);
    if (is_valid_) position_ += count * size;
  }

  ByteView take(std::size_t size) {
    const std::uint64_t start = position_;
    skip(size);
    return is_valid_ ? window_.at(start, size) : ByteView();
  }

  template <typename T>
  T number() {
    const ByteView bytes = take(sizeof(T));
    return bytes.empty() ? 0 : ByteReader(bytes).take_le<T>();
  }

  bool skip_key_and_compare(std::string_view key) {
    const auto size = number<std::uint64_t>();
    if (size == key.size()) return text_of(take(size)) == key;
    skip(size);
    return false;
  }

  void skip_values(std::uint32_t type, std::uint64_t count, unsigned depth = 0) {
    require(type < kValueSizes.size() && depth <= kDeepestArray);
    if (is_valid_ && kValueSizes[type] != 0) return skip(count, kValueSizes[type]);
    for (std::uint64_t i = 0; i < count && is_valid_; ++i) {
      if (type == kString) skip(number<std::uint64_t>());
      if (type != kArray) continue;
      const auto inner_type = number<std::uint32_t>();
      skip_values(inner_type, number<std::uint64_t>(), depth + 1);
    }
  }

 private:
  std::uint64_t end_;
  std::uint64_t position_ = 0;
  bool is_valid_ = true;
  ReadWindow window_;
};

}  // namespace

std::vector<Segment> gguf_tensors(const ContainerFile& file) {
  HeaderReader header(file);
  header.skip(4);
  const auto version = header.number<std::uint32_t>();
  const auto tensor_count = header.number<std::uint64_t>();
  const auto key_count = header.number<std::uint64_t>();
  header.require((version == 2 || version == 3) &&
                 std::max(tensor_count, key_count) <= kMostContainerEntries);

  // Values become segments too, because a tokenizer takes megabytes, and shifts as the tensors do.
  std::vector<Segment> segments;
  std::uint64_t alignment = 32;
  for (std::uint64_t i = 0; i < key_count && header.is_valid(); ++i) {
    const bool is_alignment = header.skip_key_and_compare("general.alignment");
    const auto type = header.number<std::uint32_t>();
    const std::uint64_t start = header.position();
    if (is_alignment && type == kUint32) {
      alignment = header.number<std::uint32_t>();
    } else {
      header.skip_values(type, 1);
    }
    segments.push_back({start, header.position() - start});
  }
  const std::uint64_t table_start = header.position();
  std::vector<std::uint64_t> offsets;
  for (std::uint64_t i = 0; i < tensor_count && header.is_valid(); ++i) {
    header.skip_values(kString, 1);
    const auto dimensions = header.number<std::uint32_t>();
    header.require(dimensions <= kMostDimensions);
    header.skip(dimensions, sizeof(std::uint64_t));
    header.skip(sizeof(std::uint32_t));
    offsets.push_back(header.number<std::uint64_t>());
    header.require(offsets.back() <= file.size);
  }
  if (!header.is_valid() || !std::has_single_bit(alignment)) return {};
  segments.push_back({table_start, header.position() - table_start});

  // Each tensor reaches to the next one, so the sizes of the many quantised types need not be known.
  const std::uint64_t data_start = divide_up(header.position(), alignment) * alignment;
  if (data_start > file.size) return {};
  offsets.push_back(file.size - data_start);
  std::ranges::sort(offsets);
  for (std::size_t i = 1; i < offsets.size(); ++i)
    segments.push_back({data_start + offsets[i - 1], offsets[i] - offsets[i - 1]});
  return segments;
}

}  // namespace pulsepack

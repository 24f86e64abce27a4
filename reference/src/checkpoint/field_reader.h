// Taking fields off the front of a file that may be cut off, or may not be what it seems.
#pragma once

#include <algorithm>

#include "base/bytes.h"
#include "checkpoint/containers.h"

namespace pulsepack {

// Once anything is invalid, every further field reads as zero.
class FieldReader {
 public:
  // Gives up on a field that ends past `limit`.
  FieldReader(const ContainerFile& file, std::uint64_t limit)
      : size_(file.size), end_(std::min(file.size, limit)), window_(file, end_, 64 * kKiB) {}

  bool is_valid() const { return is_valid_; }
  // Whether all was valid until a field reached past the end of the file.
  bool ran_out() const { return ran_out_; }
  std::uint64_t position() const { return position_; }
  void require(bool condition) { is_valid_ = is_valid_ && condition; }

  void skip(std::uint64_t count, std::uint64_t size = 1) {
    if (is_valid_ && count > (size_ - position_) / size) ran_out_ = true;
    require(count <= (end_ - position_) / size);
    if (is_valid_) position_ += count * size;
  }

  // The view is valid until the next call.
  ByteView take(std::size_t size) {
    const std::uint64_t start = position_;
    skip(size);
    return is_valid_ ? window_.at(start, size) : ByteView();
  }

  // Little-endian, of up to 8 bytes.
  std::uint64_t number(std::size_t size) {
    std::array<std::uint8_t, 8> bytes{};
    std::ranges::copy(take(size), bytes.begin());
    return load_le<std::uint64_t>(bytes.data());
  }

 private:
  std::uint64_t size_;
  std::uint64_t end_;
  std::uint64_t position_ = 0;
  bool is_valid_ = true;
  bool ran_out_ = false;
  ReadWindow window_;
};

}  // namespace pulsepack

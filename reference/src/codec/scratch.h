// Working memory that is reused from block to block.
#pragma once

#include <memory>
#include <span>

namespace pulsepack {

// Unlike a vector it never clears its memory, so pages that a block does not need are never touched.
template <typename T>
class Scratch {
 public:
  // What an earlier call returned is no longer valid.
  std::span<T> take(std::size_t count) {
    if (count > capacity_) {
      items_ = std::make_unique_for_overwrite<T[]>(count);
      capacity_ = count;
    }
    return {items_.get(), count};
  }

 private:
  std::unique_ptr<T[]> items_;
  std::size_t capacity_ = 0;
};

}  // namespace pulsepack

#include "weights.h"

#include <sys/mman.h>

#include <algorithm>
#include <sstream>

#include "base/fail.h"
#include "codec/block.h"

namespace pulsepack::bench {

Model::Model(std::istream& listing) {
  for (std::string line; std::getline(listing, line);) {
    TensorView tensor{.dtype = "BF16", .size = 2, .writable = true};
    std::istringstream fields(line);
    fields >> tensor.name;
    for (std::uint64_t dimension = 0; fields >> dimension; tensor.size *= dimension)
      tensor.shape.push_back(dimension);
    size_ += tensor.size;
    tensors_.push_back(std::move(tensor));
  }
}

std::vector<ByteRange> Model::blocks() const {
  std::vector<ByteRange> blocks;
  std::uint64_t offset = 0;
  for (const TensorView& tensor : tensors_) {
    for (const std::uint64_t end = offset + tensor.size; offset < end; offset += blocks.back().size)
      blocks.push_back({offset, std::min<std::uint64_t>(kBlockSize, end - offset)});
  }
  return blocks;
}

TensorViews Model::views_of(MutableByteView weights) const {
  TensorViews views = tensors_;
  for (TensorView& view : views) {
    view.data = weights.data();
    weights = weights.subspan(view.size);
  }
  return views;
}

void Stream::fill(MutableByteView weights) const {
  for (std::uint64_t offset = 0; offset < weights.size(); offset += period())
    std::memcpy(&weights[offset], period_.data(), std::min(period(), weights.size() - offset));
}

void Stream::check(ByteView weights) const {
  for (std::uint64_t offset = 0; offset < weights.size(); offset += period()) {
    if (std::memcmp(&weights[offset], period_.data(), std::min(period(), weights.size() - offset)) != 0)
      fail(ErrorClass::mismatch, "the weights differ from the trainer's, soon after byte {}", offset);
  }
}

TrainerWeights::TrainerWeights(std::uint64_t size, std::uint64_t period) {
  const std::uint64_t lap = divide_up(std::min(size, kGiB), period) * period;
  const std::uint64_t whole = divide_up(size, lap) * lap;
  const auto mapped = [](void* address) {
    if (address == MAP_FAILED) fail_io("map", "the trainer's weights");
    return address;
  };
  void* start = mapped(::mmap(nullptr, whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mapping_.reset(start, [whole](void* address) { ::munmap(address, whole); });
  mapped(::mmap(start, lap, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
  bytes_ = {static_cast<std::uint8_t*>(start), size};
  real_size_ = std::min(size, lap);
  // With an old size of zero, this maps the same pages once more.
  for (std::uint64_t offset = lap; offset < size; offset += lap)
    mapped(::mremap(start, 0, lap, MREMAP_MAYMOVE | MREMAP_FIXED, &bytes_[offset]));
  // No method should pay for the first touch.
  const volatile std::uint8_t* pages = bytes_.data();
  for (std::uint64_t offset = 0; offset < size; offset += 4 * kKiB) static_cast<void>(pages[offset]);
}

}  // namespace pulsepack::bench

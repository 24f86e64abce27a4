// A large model in memory, whose bytes repeat those of a small one.
#pragma once

#include <istream>

#include "base/file.h"
#include "pulsepack/tensors.h"

namespace pulsepack::bench {

// BF16 tensors that lie one after another.
class Model {
 public:
  // Each line has a name and then the dimensions.
  explicit Model(std::istream& listing);

  std::uint64_t size() const { return size_; }
  // Where each block of each tensor lies.
  std::vector<ByteRange> blocks() const;
  TensorViews views_of(MutableByteView weights) const;

 private:
  TensorViews tensors_;
  std::uint64_t size_ = 0;
};

// The elements of one step of a small model, repeated without end.
class Stream {
 public:
  // The file has whole pages of bare elements.
  explicit Stream(const fs::path& path) : period_(read_file(path, UINT64_MAX)) {}

  std::uint64_t period() const { return period_.size(); }
  void fill(MutableByteView weights) const;
  // Throws `mismatch` unless `weights` is as fill() leaves it.
  void check(ByteView weights) const;

 private:
  Bytes period_;
};

// A trainer's weights. They map one gigabyte again and again, which is far more than a cache holds, so that
// the machine needs memory for only one whole copy: the sender's last step, or the receiver's weights.
class TrainerWeights {
 public:
  TrainerWeights(std::uint64_t size, std::uint64_t period);

  MutableByteView bytes() const { return bytes_; }
  void become(const Stream& stream) const { stream.fill(bytes_.first(real_size_)); }

 private:
  std::shared_ptr<void> mapping_;
  MutableByteView bytes_;
  std::uint64_t real_size_;
};

}  // namespace pulsepack::bench

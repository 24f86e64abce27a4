// One simulated tensor, in host memory or behind an access that can fail.
#pragma once

#include "codec/block.h"
#include "codec/block_change.h"
#include "pulsepack/tensors.h"
#include "support/helpers.h"

namespace pulsepack::test {

inline TensorViews view_of(Bytes& bytes) {
  return {{"w", "BF16", {bytes.size() / 2}, bytes.data(), bytes.size(), true}};
}

// The first block changes wholly, the second a little, and the third not at all.
inline std::pair<Bytes, Bytes> two_steps() {
  const Bytes before = random_bytes(2 * kBlockSize + 1000, 1);
  Bytes after = before;
  std::ranges::copy(random_bytes(kBlockSize, 2), after.begin());
  for (std::size_t at = kBlockSize; at < 2 * kBlockSize; at += 201) ++after[at];
  return {before, after};
}

// Fails at the second block on request.
struct FlakyAccess final : TensorAccess {
  explicit FlakyAccess(Bytes contents) : bytes(std::move(contents)) {}

  void read(std::uint64_t offset, MutableByteView out) override {
    if (broken_reads && offset == kBlockSize) throw Error(ErrorClass::io, "the device is gone");
    std::ranges::copy(ByteView(bytes).subspan(offset, out.size()), out.begin());
  }
  void write(std::uint64_t offset, std::span<const std::uint32_t> positions, ByteView values) override {
    if (broken_writes && offset == kBlockSize) throw Error(ErrorClass::io, "the device is gone");
    EXPECT_TRUE(std::ranges::is_sorted(positions));
    BlockChange{positions, values}.apply_to(MutableByteView(bytes).subspan(offset));
  }

  Bytes bytes;
  bool broken_reads = false;
  bool broken_writes = false;
};

inline TensorViews view_through(const std::shared_ptr<FlakyAccess>& access) {
  TensorViews views = view_of(access->bytes);
  views[0].data = nullptr;
  views[0].access = access;
  return views;
}

}  // namespace pulsepack::test

// Turns one block into a payload.
#pragma once

#include <memory>
#include <optional>

#include "codec/block.h"
#include "pulsepack/options.h"

namespace pulsepack {

struct Changes;

// Holds compression contexts and scratch space: keep one for each thread.
class BlockEncoder {
 public:
  explicit BlockEncoder(const EncodingOptions& options = {});
  BlockEncoder(BlockEncoder&&) noexcept;
  ~BlockEncoder();

  // `block` has 1 to kBlockSize bytes, at any alignment. `base` is as long, or empty if there is none.
  // Returns nothing if the two are equal, and otherwise replaces the contents of `payload`.
  // Also sets `checksums`, if it is given; that of an empty base is 0. `copy` needs a base, and is as for
  // ChangeFinder.
  std::optional<BlockEncoding> encode(ByteView base, ByteView block, ElementFormat format, Bytes& payload,
                                      ChecksumPair* checksums = nullptr, MutableByteView copy = {});
  // What the last encode() with a base found.
  const Changes& changes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pulsepack

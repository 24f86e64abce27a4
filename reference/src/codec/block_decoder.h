// Turns a payload back into a block.
#pragma once

#include <memory>
#include <optional>

#include "codec/block.h"
#include "codec/block_change.h"

namespace pulsepack {

struct Residual;

// Holds decompression contexts and scratch space: keep one for each thread.
class BlockDecoder {
 public:
  BlockDecoder();
  BlockDecoder(BlockDecoder&&) noexcept;
  ~BlockDecoder();

  // Writes the result to `block`. `base` is as long, and may be the same memory; `dense` ignores it. The
  // payload is not trusted: a bad one throws `malformed` or `unsupported`, and leaves `block` undefined.
  // Returns the change from the base, which is valid until the next call.
  BlockChange apply(BlockEncoding encoding, ByteView payload, ByteView base, MutableByteView block);

  void apply(BlockEncoding encoding, ByteView payload, MutableByteView block) {
    apply(encoding, payload, block, block);
  }

  // The change alone, with ascending positions. Empty where apply() is faster.
  std::optional<BlockChange> read_change(BlockEncoding encoding, ByteView payload, ByteView base);
  // These two decode a payload of their encoding as far as that goes without its base.
  BlockChange read_overwrite(ByteView payload, std::size_t block_size);
  Residual read_residual(ByteView payload, std::size_t block_size);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pulsepack

// Turns a payload back into a block.
#pragma once

#include <memory>

#include "codec/block.h"

namespace pulsepack {

// Holds decompression contexts and scratch space: keep one for each thread.
class BlockDecoder {
 public:
  BlockDecoder();
  BlockDecoder(BlockDecoder&&) noexcept;
  ~BlockDecoder();

  // `block` holds the base, if the encoding needs one, and ends up holding the result. The payload is not
  // trusted: a bad one throws `malformed` or `unsupported`, and leaves anything in `block`.
  void apply(BlockEncoding encoding, ByteView payload, MutableByteView block);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pulsepack

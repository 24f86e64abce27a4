// Turns one block into a payload.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "codec/block.h"
#include "pulsepack/options.h"

namespace pulsepack {

struct Changes;

// The bytes from which the encoder guesses the format of a block: the first 4 of every `stride`.
struct FormatSample {
  std::uint32_t stride = 0;
  std::uint32_t size = 0;  // of them all; 0 if there is nothing to guess
};
FormatSample plan_format_sample(std::size_t block_size, ElementFormat format);
// Finds floats in bytes of no known type, such as the tensors inside a pickle. The answer affects only size
// and speed, and its width divides the block. `bytes` has a piece of the sample at every `stride`.
ElementFormat guess_format(ByteView bytes, std::size_t stride, std::size_t block_size);

// Gives the start of a block that is not in host memory, as BlockSource::read() gives all of one.
using PrefixReader = std::function<ByteView(MutableByteView scratch)>;
// The longest prefix that the encoder usually reads of a block with so many changes.
std::size_t likely_prefix_size(std::size_t block_size, ElementFormat format, std::size_t changes);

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
  // The same for the changes that a device has found and ranked, in the format that encode() would use. It
  // gives the same payload. Not for Encoding::dense.
  std::optional<BlockEncoding> encode(const Changes& changes, const PrefixReader& read, Bytes& payload);
  // From now on, whether to code a block with many changes as EncodingOptions::is_training_state says.
  void set_hurry(bool hurries);
  // What the last encode() with a base found.
  const Changes& changes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pulsepack

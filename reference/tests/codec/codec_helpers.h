// Blocks for the codec tests.
#pragma once

#include "codec/block_decoder.h"
#include "codec/block_encoder.h"
#include "support/helpers.h"

namespace pulsepack::test {

// Ignores spaces.
Bytes from_hex(std::string text);

// `block` is the base, or anything of the right length for `dense`.
Bytes decoded(BlockEncoding encoding, ByteView payload, Bytes block);

struct Coded {
  std::optional<BlockEncoding> encoding;
  Bytes payload;
};

// Also expects that the payload decodes to `block`.
Coded round_trip(ByteView base, ByteView block, std::string_view dtype, const EncodingOptions& options = {});

// Simulated weights: normal, with a deviation of 0.02.
std::vector<float> simulated_weights(std::size_t count, std::uint64_t seed);
// Moves each weight by a uniform amount of at most `distance`.
std::vector<float> nudged(std::vector<float> weights, float distance, std::uint64_t seed);
Bytes as_f32(const std::vector<float>& weights);
// Cuts each weight down to BF16, and stores it in `width` bytes: 2, or 4 for an F32.
Bytes as_bf16(const std::vector<float>& weights, std::size_t width = 2);

}  // namespace pulsepack::test

#include "codec_helpers.h"

#include <random>

namespace pulsepack::test {

Bytes from_hex(std::string text) {
  std::erase(text, ' ');
  Bytes bytes(text.size() / 2);
  EXPECT_TRUE(parse_hex(text, bytes)) << text;
  return bytes;
}

Bytes decoded(BlockEncoding encoding, ByteView payload, Bytes block) {
  BlockDecoder decoder;
  Bytes apart(block.size(), 0x5A);
  Bytes redone = block;
  decoder.apply(encoding, payload, block, apart).apply_to(redone);
  decoder.apply(encoding, payload, block);
  EXPECT_TRUE(apart == block) << "decoding beside the base";
  EXPECT_TRUE(redone == block) << "the change that the decoder reports";
  return block;
}

Coded round_trip(ByteView base, ByteView block, std::string_view dtype, const EncodingOptions& options) {
  Coded coded;
  coded.encoding = BlockEncoder(options).encode(base, block, find_dtype(dtype)->format, coded.payload);
  Bytes result(base.begin(), base.end());
  if (coded.encoding) {
    if (!needs_base(*coded.encoding)) result.assign(block.size(), 0xA5);
    result = decoded(*coded.encoding, coded.payload, result);
    BlockDecoder decoder;
    if (const auto change = decoder.read_change(*coded.encoding, coded.payload, base)) {
      Bytes changed(base.begin(), base.end());
      change->apply_to(changed);
      EXPECT_TRUE(changed == result && std::ranges::is_sorted(change->positions)) << dtype;
    }
  }
  EXPECT_TRUE(result == Bytes(block.begin(), block.end())) << dtype;
  return coded;
}

std::vector<float> simulated_weights(std::size_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<float> weights(count);
  for (float& weight : weights) weight = normal(random);
  return weights;
}

std::vector<float> nudged(std::vector<float> weights, float distance, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<float> uniform(-distance, distance);
  for (float& weight : weights) weight += uniform(random);
  return weights;
}

Bytes as_f32(const std::vector<float>& weights) {
  Bytes bytes(4 * weights.size());
  std::memcpy(bytes.data(), weights.data(), bytes.size());
  return bytes;
}

Bytes as_bf16(const std::vector<float>& weights, std::size_t width) {
  Bytes bytes(width * weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    store_le(&bytes[width * (i + 1) - 2],
             static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(weights[i]) >> 16));
  }
  return bytes;
}

}  // namespace pulsepack::test

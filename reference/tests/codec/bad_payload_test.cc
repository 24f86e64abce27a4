// One broken rule at a time, beside the nearest payload that is valid; then payloads damaged at random.
#include <random>

#include "codec/bit_streams.h"
#include "codec/steps.h"
#include "codec_helpers.h"

namespace pulsepack::test {
namespace {

Bytes dense(const std::string& hex, std::size_t size = 4) {
  return decoded(BlockEncoding::dense, from_hex(hex), Bytes(size));
}

Bytes overwrite(const std::string& hex) { return decoded(BlockEncoding::overwrite, from_hex(hex), Bytes(4)); }

Bytes residual(const std::string& hex) { return decoded(BlockEncoding::residual, from_hex(hex), Bytes(4)); }

// One step of size 2 in class 0, for a base of four zero bytes.
struct ResidualFields {
  unsigned classes = 1;
  unsigned count = 1;
  unsigned mode = 1;
  unsigned skipped = 0;
  unsigned gap = 0;
  unsigned shift = 0;
  unsigned large = 1;
  bool rice = false;
  unsigned order = 0;
  unsigned excess = 0;
};

Bytes one_step(const ResidualFields& fields) {
  StreamWriter streams;
  streams.put_bits(0, 4);
  streams.put_bits(fields.classes - 1, kClassCountBits);
  streams.put_exp_golomb(fields.count, 0);
  streams.put_relative(fields.mode, 0, kModeOrder);
  if (fields.mode == 0) streams.put_exp_golomb(fields.skipped, kSkippedOrder);
  streams.put_rice(fields.gap, fields.mode == 0 ? fields.skipped / 2 : fields.mode - 1);
  streams.put_relative(fields.shift, 0, kShiftOrder);
  streams.put_bits(0, 1);
  streams.put_exp_golomb(fields.large, 0);
  if (fields.large > 0) {
    streams.put_bits(fields.rice ? 1 : 0, 1);
    streams.put_unary(fields.order);
    // For an excess of 0 the two codes are the same.
    streams.put_exp_golomb(fields.excess, std::min(fields.order, 63U));
  }
  for (unsigned c = 1; c < fields.classes; ++c) streams.put_exp_golomb(0, 1);
  Bytes payload{4 << 2};
  streams.finish(payload);
  // With two classes, the last element is not in class 0.
  return decoded(BlockEncoding::residual, payload,
                 {0, 0, 0, static_cast<std::uint8_t>(fields.classes > 1 ? 8 : 0)});
}

// Covers BLK-1, BLK-2, BLK-3, BLK-4, BLK-5, BLK-6, BLK-11.
TEST(BadPayload, Framing) {
  EXPECT_EQ(dense("00 00 01020304"), from_hex("01020304"));
  EXPECT_ERROR(unsupported, "encoding 0", decoded(BlockEncoding{0}, {}, Bytes(1)));
  EXPECT_ERROR(unsupported, "encoding 5", decoded(BlockEncoding{5}, {}, Bytes(1)));
  EXPECT_ERROR(malformed, "are left", dense(""));
  EXPECT_ERROR(malformed, "are left", dense("00 00 010203"));
  EXPECT_ERROR(malformed, "trailing", dense("00 00 0102030405"));
  EXPECT_ERROR(malformed, "whole number", dense("01 00 01 00 02", 3));
  EXPECT_ERROR(malformed, "three bytes", dense("00 02 85808000 40 01020304"));
  EXPECT_ERROR(malformed, "shortest", dense("00 02 8500 40 01020304"));
  EXPECT_ERROR(unsupported, "compressor 3", dense("00 03 01020304"));
  EXPECT_ERROR(malformed, "reserved", dense("08 00 01020304"));
}

// Covers BLK-7, BLK-8, BLK-9, BLK-10.
TEST(BadPayload, CompressedSections) {
  EXPECT_EQ(dense("00 01 0a 28b52ffd 20 04 230000 7f"), Bytes(4, 0x7F));
  EXPECT_ERROR(malformed, "standard frame", dense("00 01 08 502a4d18 00000000"));
  EXPECT_ERROR(malformed, "single segment", dense("00 01 0a 28b52ffd 00 f8 230000 7f"));
  EXPECT_ERROR(malformed, "single segment", dense("00 01 0b 28b52ffd 21 00 04 230000 7f"));
  EXPECT_ERROR(malformed, "one frame", dense("00 01 14 28b52ffd 20 02 130000 7f 28b52ffd 20 02 130000 7f"));
  EXPECT_ERROR(malformed, "4 bytes", dense("00 01 0a 28b52ffd 20 03 1b0000 7f"));
  EXPECT_ERROR(malformed, "4 bytes", dense("00 01 0a 28b52ffd 20 05 230000 7f"));
  EXPECT_ERROR(malformed, "4 bytes", dense("00 01 0d 28b52ffd a0 00000200 030010 7f"));
  EXPECT_EQ(dense("00 02 05 40 01020304"), from_hex("01020304"));
  EXPECT_ERROR(malformed, "lz4", dense("00 02 04 30 010203"));
  EXPECT_ERROR(malformed, "lz4", dense("00 02 06 50 0102030405"));
  EXPECT_ERROR(malformed, "lz4", dense("00 02 00"));
}

// Covers BLK-12, BLK-13.
TEST(BadPayload, Overwrite) {
  EXPECT_EQ(overwrite("02 0000 0002 0000 0a0b"), from_hex("0a00000b"));
  EXPECT_ERROR(malformed, "0 changes", overwrite("00 0000 0000"));
  EXPECT_ERROR(malformed, "5 changes", overwrite("05 0000 0000000000 0000 0102030405"));
  EXPECT_ERROR(malformed, "past the block", overwrite("02 0000 0003 0000 0a0b"));
  EXPECT_ERROR(malformed, "past the block",
               overwrite("02 03 0000ff 0000ff 0000ff 0000ff 0000ff 0000ff 0000ff 0000ff 0000 0a0b"));
}

// Covers BLK-14, BLK-15, BLK-16, BLK-17.
TEST(BadPayload, ResidualStreams) {
  EXPECT_EQ(residual("00 01 01"), Bytes(4));
  EXPECT_ERROR(malformed, "reserved", residual("40 01 01"));
  EXPECT_ERROR(malformed, "exponent", residual("20 01 01 0000"));
  EXPECT_ERROR(malformed, "whole number", residual("03 01 01"));
  EXPECT_ERROR(malformed, "unary stream ends", residual("00 01 00"));
  EXPECT_ERROR(malformed, "fixed stream ends", residual("00 01 02"));
  EXPECT_ERROR(malformed, "unary stream has trailing", residual("00 02 0100"));
  EXPECT_ERROR(malformed, "fixed stream has trailing", residual("00 01 01 00"));
  EXPECT_ERROR(malformed, "unary stream has padding", residual("00 01 81"));
  EXPECT_ERROR(malformed, "fixed stream has padding", residual("04 01 01 20"));
}

// Covers BLK-19, BLK-20, BLK-21, BLK-22, BLK-23.
TEST(BadPayload, ResidualRanks) {
  EXPECT_EQ(one_step({.mode = 21, .gap = 3}), from_hex("00000002"));
  EXPECT_EQ(one_step({.mode = 0, .skipped = 3, .gap = 3}), from_hex("00000002"));
  EXPECT_EQ(one_step({.classes = 2, .gap = 2}), from_hex("00000208"));
  EXPECT_ERROR(malformed, "past its limit", one_step({.mode = 0, .skipped = 2, .gap = 3}));
  EXPECT_ERROR(malformed, "more changes", one_step({.count = 5}));
  EXPECT_ERROR(malformed, "mode", one_step({.mode = 22}));
  EXPECT_ERROR(malformed, "skips", one_step({.mode = 0, .skipped = 4}));
  EXPECT_ERROR(malformed, "past its limit", one_step({.gap = 4}));
  EXPECT_ERROR(malformed, "last member", one_step({.classes = 2, .gap = 3}));
}

// Covers BLK-18, BLK-24, BLK-25, BLK-26, BLK-27.
TEST(BadPayload, ResidualSteps) {
  EXPECT_EQ(one_step({.order = 63}), from_hex("02000000"));
  EXPECT_EQ(one_step({.rice = true, .order = 20}), from_hex("02000000"));
  EXPECT_EQ(one_step({.shift = 7, .large = 0}), from_hex("80000000"));
  EXPECT_EQ(one_step({.excess = 126}), from_hex("ff000000"));
  EXPECT_ERROR(malformed, "63 fixed bits", one_step({.order = 64}));
  EXPECT_ERROR(malformed, "shift", one_step({.shift = 8, .large = 0}));
  EXPECT_ERROR(malformed, "more large steps", one_step({.large = 2}));
  EXPECT_ERROR(malformed, "Rice", one_step({.rice = true, .order = 21}));
  EXPECT_ERROR(malformed, "half the range", one_step({.excess = 127}));
  EXPECT_ERROR(malformed, "half the range", one_step({.shift = 7}));
}

Bytes damaged(Bytes payload, std::mt19937_64& random) {
  // Half of the damage goes to the first bytes, where the parameters are.
  const std::size_t at =
      random() % (random() % 2 == 0 ? payload.size() : std::min<std::size_t>(payload.size(), 12));
  const auto place = payload.begin() + static_cast<std::ptrdiff_t>(at);
  switch (random() % 4) {
    case 0:
      return {payload.begin(), place};
    case 1:
      payload.insert(place, static_cast<std::uint8_t>(random()));
      break;
    case 2:
      *place = static_cast<std::uint8_t>(random());
      break;
    default:
      *place ^= 1U << random() % 8;
  }
  return payload;
}

TEST(BadPayload, DamageIsRefusedOrDecodedAndTheDecoderStillWorks) {
  std::mt19937_64 random(1);
  const std::vector<float> weights = simulated_weights(1004, 1);
  const Bytes base = as_bf16(weights);
  const Bytes block = as_bf16(nudged(weights, 3e-5F, 2));
  BlockDecoder decoder;
  for (const char* dtype : {"BF16", "F8_E4M3", "F32", "F64", "U16"}) {
    for (const EncodingOptions options : {EncodingOptions{Encoding::residual},
                                          {Encoding::overwrite},
                                          {Encoding::dense},
                                          {Encoding::dense, Compressor::lz4}}) {
      const Coded coded = round_trip(base, block, dtype, options);
      int refused = 0;
      for (int round = 0; round < 2000; ++round) {
        Bytes result = base;
        try {
          decoder.apply(coded.encoding.value(), damaged(coded.payload, random), result);
        } catch (const Error& error) {
          ASSERT_TRUE(error.error_class() == ErrorClass::malformed ||
                      error.error_class() == ErrorClass::unsupported);
          ++refused;
        }
      }
      EXPECT_GT(refused, 500);
      Bytes result = base;
      decoder.apply(coded.encoding.value(), coded.payload, result);
      EXPECT_EQ(result, block);
    }
  }
}

}  // namespace
}  // namespace pulsepack::test

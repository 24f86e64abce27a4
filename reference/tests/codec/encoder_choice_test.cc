// What the encoder chooses, and what that costs, on simulated weights.
#include "codec_helpers.h"

namespace pulsepack::test {
namespace {

class EncoderChoice : public testing::Test {
 protected:
  const std::vector<float> before = simulated_weights(1 << 17, 1);
  const std::vector<float> after = nudged(before, 1e-6F, 2);
  const Bytes base = as_bf16(before);
  const Bytes block = as_bf16(after);
};

TEST_F(EncoderChoice, SparseStepsTakeUnderAByteEach) {
  std::size_t changes = 0;
  for (std::size_t i = 0; i < base.size(); i += 2) changes += base[i] != block[i] ? 1 : 0;
  const Coded coded = round_trip(base, block, "BF16");
  EXPECT_EQ(coded.encoding, BlockEncoding::residual);
  EXPECT_LT(coded.payload.size(), changes * 7 / 8);
}

TEST_F(EncoderChoice, Bf16SavedAsF32CostsNoMore) {
  EXPECT_LE(round_trip(as_bf16(before, 4), as_bf16(after, 4), "F32").payload.size(),
            round_trip(base, block, "BF16").payload.size() + 2);
}

TEST_F(EncoderChoice, AnAnchorSavesAThird) {
  EXPECT_LT(round_trip({}, block, "BF16").payload.size(), block.size() * 668 / 1000);
}

TEST_F(EncoderChoice, AHurryChangesOnlyHowDenseChangesAreCoded) {
  const auto in_a_hurry = [](ByteView from, const Bytes& to, std::string_view dtype, Encoding wanted = {}) {
    BlockEncoder encoder({wanted});
    encoder.set_hurry(true);
    Coded coded;
    coded.encoding = encoder.encode(from, to, find_dtype(dtype)->format, coded.payload);
    EXPECT_EQ(decoded(coded.encoding.value(), coded.payload, Bytes(from.begin(), from.end())), to);
    return coded;
  };
  EXPECT_EQ(in_a_hurry(base, block, "BF16").payload, round_trip(base, block, "BF16").payload);
  const Coded near = in_a_hurry(as_f32(before), as_f32(after), "F32");
  EXPECT_EQ(near.encoding, BlockEncoding::dense_xor);
  EXPECT_LT(near.payload.size(), round_trip(as_f32(before), as_f32(after), "F32").payload.size() * 5 / 4);
  EXPECT_EQ(in_a_hurry(base, as_bf16(simulated_weights(before.size(), 3)), "BF16").encoding,
            BlockEncoding::dense);
  EXPECT_EQ(in_a_hurry(as_f32(before), as_f32(after), "F32", Encoding::residual).encoding,
            BlockEncoding::residual);
  for (const std::size_t size : {4, 8, 20, 4100})
    in_a_hurry(random_bytes(size, 1), random_bytes(size, 2), "F32");
}

TEST_F(EncoderChoice, AForcedEncodingIsUsedUnlessDenseIsSmaller) {
  EXPECT_EQ(round_trip(base, block, "BF16", {Encoding::overwrite}).encoding, BlockEncoding::overwrite);
  EXPECT_EQ(round_trip(base, block, "BF16", {Encoding::dense}).encoding, BlockEncoding::dense_xor);
  const Bytes zeros(base.size());
  Bytes nearly_zeros = zeros;
  std::copy_n(base.begin(), 1000, nearly_zeros.begin());
  for (const Encoding encoding :
       {Encoding::automatic, Encoding::residual, Encoding::overwrite, Encoding::dense}) {
    EXPECT_EQ(round_trip(base, zeros, "BF16", {encoding}).encoding, BlockEncoding::dense);
    EXPECT_EQ(round_trip(nearly_zeros, zeros, "BF16", {encoding}).encoding, BlockEncoding::dense);
  }
}

TEST_F(EncoderChoice, TheDefaultIsWithinTwoPercentOfTheBestOnOptimizerState) {
  for (const float change : {2e-4F, 2e-3F, 2e-1F}) {
    const std::vector<float> state = nudged(before, change, 3);
    for (const auto& [old, now] :
         {std::pair(as_f32(before), as_f32(state)), std::pair(base, as_bf16(state, 2))}) {
      const std::size_t size = round_trip(old, now, "U8").payload.size();
      for (const Encoding other : {Encoding::residual, Encoding::overwrite, Encoding::dense})
        EXPECT_LE(size, round_trip(old, now, "U8", {other}).payload.size() * 102 / 100) << change;
    }
  }
}

TEST_F(EncoderChoice, FloatsGoWithoutABaseThatSavesNothingWhetherTypedOrOpaque) {
  for (const char* dtype : {"F32", "U8"}) {
    EXPECT_EQ(round_trip(as_f32(before), as_f32(nudged(before, 1, 3)), dtype).encoding, BlockEncoding::dense);
    EXPECT_EQ(round_trip(as_f32(before), as_f32(after), dtype).encoding, BlockEncoding::residual);
  }
}

TEST_F(EncoderChoice, OpaqueBf16CostsWhatTypedDoes) {
  EXPECT_EQ(round_trip(base, block, "U8").payload, round_trip(base, block, "BF16").payload);
}

TEST_F(EncoderChoice, ASmallEditOfOpaqueBytesIsSmall) {
  for (const Bytes& old : {as_f32(before), random_bytes(100001, 1)}) {
    Bytes edited = old;
    std::ranges::copy(bytes_of("step=1001"), &edited[70001]);
    EXPECT_LT(round_trip(old, edited, "U8").payload.size(), 40U);
  }
}

TEST_F(EncoderChoice, RandomBytesAreStoredAsTheyAre) {
  for (const char* dtype : {"U8", "BF16", "I64"}) {
    const Coded coded = round_trip(random_bytes(kBlockSize, 1), random_bytes(kBlockSize, 2), dtype);
    EXPECT_EQ(coded.encoding, BlockEncoding::dense);
    EXPECT_EQ(coded.payload.size(), kBlockSize + 1 + find_dtype(dtype)->format.width);
  }
}

TEST_F(EncoderChoice, EveryZstdLevelMakesFramesThatReadersAccept) {
  const Bytes whole = as_bf16(simulated_weights(kBlockSize / 2, 4));
  for (const int level : {-5, 1, 3, 9}) {
    EXPECT_LT(round_trip({}, whole, "F8_E5M2", {.zstd_level = level}).payload.size(), kBlockSize + 3);
    EXPECT_LT(round_trip({}, Bytes(kBlockSize, 7), "U8", {.zstd_level = level}).payload.size(), 100U);
  }
}

TEST(Bandwidth, SlowLinksGetTheSmallestEncodingAndFastOnesTheQuickest) {
  EXPECT_EQ(encoding_for_bandwidth(10e6).encoding, Encoding::automatic);
  EXPECT_EQ(encoding_for_bandwidth(400e6).encoding, Encoding::automatic);
  EXPECT_EQ(encoding_for_bandwidth(10e9).encoding, Encoding::fast);
  EXPECT_EQ(encoding_for_bandwidth(100e9).encoding, Encoding::overwrite);
  EXPECT_EQ(encoding_for_bandwidth(100e9).compressor, Compressor::none);
}

// With one class, a payload has positions, and so fits a base whose other weights have other exponents.
TEST(FastEncoding, DoesNotRankTheBase) {
  const std::vector<float> weights = simulated_weights(100'000, 1);
  const Bytes base = as_bf16(weights);
  const Bytes block = as_bf16(nudged(weights, 1e-6F, 2));
  const Coded fast = round_trip(base, block, "BF16", {Encoding::fast});
  EXPECT_EQ(fast.encoding, BlockEncoding::residual);
  EXPECT_GT(fast.payload.size(), round_trip(base, block, "BF16").payload.size());
  EXPECT_LT(fast.payload.size(), round_trip(base, block, "BF16", {Encoding::overwrite}).payload.size());

  Bytes other_base = base;
  Bytes other_block = block;
  for (std::size_t at = 0; at < base.size(); at += 2) {
    if (base[at] == block[at]) other_base[at + 1] = other_block[at + 1] = 0x40;
  }
  EXPECT_TRUE(decoded(BlockEncoding::residual, fast.payload, other_base) == other_block);
}

}  // namespace
}  // namespace pulsepack::test

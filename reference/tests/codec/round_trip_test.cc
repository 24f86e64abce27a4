// Any block comes back exactly, and from the same payload on every instruction set.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "codec_helpers.h"
#include "kernels/kernel_set.h"

namespace pulsepack::test {
namespace {

constexpr std::array kEncodings{Encoding::automatic, Encoding::residual, Encoding::overwrite, Encoding::dense,
                                Encoding::fast};
constexpr std::array kCompressors{Compressor::zstd, Compressor::lz4, Compressor::none};

int pick(int end) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, end)); }

// Random bits, few distinct bytes (zeros, infinities, NaNs, subnormals), or floats.
Bytes any_base(std::size_t size, std::mt19937_64& random) {
  constexpr std::array<std::uint8_t, 6> kEdges{0x00, 0x01, 0x7F, 0x80, 0xFE, 0xFF};
  const int kind = pick(3);
  Bytes base = kind == 2 ? as_bf16(simulated_weights(size / 2 + 1, random())) : random_bytes(size, random());
  base.resize(size);
  if (kind == 1) {
    for (std::uint8_t& byte : base) byte = kEdges[byte % kEdges.size()];
  }
  return base;
}

Bytes any_change(Bytes block, unsigned width, std::mt19937_64& random) {
  const auto per_mille = *rc::gen::element(0U, 1U, 10U, 100U, 300U, 500U, 700U, 950U, 1000U);
  const int shift = pick(2) * pick(8 * static_cast<int>(width));
  const int reach = pick(2) == 0 ? 62 : pick(64);
  for (std::size_t at = 0; at < block.size(); at += width) {
    if (random() % 1000 >= per_mille) continue;
    const std::size_t size = std::min<std::size_t>(width, block.size() - at);
    std::uint64_t element = 0;
    std::memcpy(&element, &block[at], size);
    const std::uint64_t step = ((random() >> reach) + 1) << shift;
    element += random() % 2 == 0 ? step : 0 - step;
    std::memcpy(&block[at], &element, size);
  }
  return block;
}

void check_any_block(const Dtype& dtype, const EncodingOptions& options) {
  std::mt19937_64 random(*rc::gen::arbitrary<std::uint64_t>());
  const unsigned width = dtype.format.width;
  const std::size_t size = (1 + pick(1 << pick(16))) * width + (pick(8) == 0 ? pick(8) : 0);
  Bytes base = any_base(size, random);
  Bytes block = any_change(base, width, random);
  const auto misalignment = static_cast<std::size_t>(pick(8));
  for (Bytes* bytes : {&base, &block}) bytes->insert(bytes->begin(), misalignment, 0);
  const ByteView base_view = ByteView(base).last(size);
  const ByteView block_view = ByteView(block).last(size);

  std::optional<Coded> first;
  for (const KernelSet& set : available_kernels()) {
    force_kernels(set.name);
    const Coded coded = round_trip(base_view, block_view, dtype.name, options);
    if (!first) first = coded;
    RC_ASSERT(coded.encoding == first->encoding && coded.payload == first->payload);
  }
  force_kernels(available_kernels().front().name);

  const Coded anchor = round_trip({}, block_view, dtype.name, options);
  RC_ASSERT(anchor.payload.size() <= size + 9);
  RC_ASSERT(first->payload.size() <= anchor.payload.size());
  RC_ASSERT(first->encoding.has_value() == (base != block));
}

RC_GTEST_PROP(RoundTrip, EveryEncodingAndCompressorForAnyDtype, ()) {
  const Dtype& dtype = known_dtypes()[pick(static_cast<int>(known_dtypes().size()))];
  for (const Encoding encoding : kEncodings) {
    for (const Compressor compressor : kCompressors) check_any_block(dtype, {encoding, compressor});
  }
}

RC_GTEST_PROP(RoundTrip, EveryDtype, ()) {
  for (const Dtype& dtype : known_dtypes()) check_any_block(dtype, {kEncodings[pick(2)]});
}

TEST(RoundTrip, OneCoderServesWholeBlocksWithChangesOnlyAtTheEnds) {
  for (const Encoding encoding : kEncodings) {
    BlockEncoder encoder({encoding});
    BlockDecoder decoder;
    for (const char* dtype : {"I64", "U8", "BF16", "F8_E4M3", "F32"}) {
      for (const std::size_t at : {std::size_t{0}, kBlockSize - 1}) {
        Bytes base = random_bytes(kBlockSize, at);
        Bytes block = base;
        block[at] ^= 0x80;
        Bytes payload;
        const BlockEncoding used = encoder.encode(base, block, find_dtype(dtype)->format, payload).value();
        EXPECT_LT(payload.size(), encoding == Encoding::dense ? 1000U : 32U);
        decoder.apply(used, payload, base);
        EXPECT_TRUE(base == block) << dtype;
      }
    }
  }
}

TEST(BlockChange, SortsItsPositionsAndKeepsTheirValues) {
  std::mt19937 random(1);
  for (const std::uint32_t limit : {2U, 64U, 4097U, 1U << 20}) {
    const Bytes result = random_bytes(limit, 1);
    const auto values_at = [&](ConstIndexList positions) {
      Bytes values;
      for (const std::uint32_t position : positions) values.push_back(result[position]);
      return values;
    };
    for (const unsigned one_in : {1, 3, 500}) {
      std::vector<std::uint32_t> sorted{0};
      for (std::uint32_t i = 1; i < limit; ++i) {
        if (random() % one_in == 0 || i == limit - 1) sorted.push_back(i);
      }
      std::vector<std::uint32_t> positions = sorted;
      std::shuffle(positions.begin(), positions.end(), random);
      const Bytes values = values_at(positions);
      const BlockChange change = ascending({positions, values}, result);
      ASSERT_TRUE(std::ranges::equal(change.positions, sorted));
      ASSERT_TRUE(std::ranges::equal(change.values, values_at(sorted)));
    }
  }
}

// Surrounds each value with random elements, so that a sparse encoding pays.
template <typename T>
void check_every_pair(std::string_view dtype, const std::vector<T>& values) {
  for (const Encoding encoding : {Encoding::residual, Encoding::overwrite}) {
    for (const T from : values) {
      for (const T to : values) {
        Bytes base = random_bytes(256, 1);
        Bytes block = base;
        store_le(&base[64], from);
        store_le(&block[64], to);
        const BlockEncoding sparse =
            encoding == Encoding::residual ? BlockEncoding::residual : BlockEncoding::overwrite;
        EXPECT_TRUE(round_trip(base, block, dtype, {encoding}).encoding ==
                    (from == to ? std::nullopt : std::optional(sparse)));
      }
    }
  }
}

TEST(Bits, ZerosNansInfinitiesAndSubnormalsAreExactAndAnUnchangedNanIsNoChange) {
  check_every_pair<std::uint16_t>("BF16",
                                  {0, 0x8000, 1, 0x8001, 0x7F80, 0xFF80, 0x7FC0, 0x7FC1, 0x7FFF, 0xFFFF});
  check_every_pair<std::uint16_t>("F16", {0, 0x8000, 0x03FF, 0x7C00, 0xFC00, 0x7E00, 0x7E01});
  check_every_pair<std::uint8_t>("F8_E4M3", {0, 0x80, 1, 0x7F, 0xFF});
  check_every_pair<std::uint64_t>("F64", {0, 1, 1ULL << 63, 0x7FF8ULL << 48, ~0ULL >> 1, ~0ULL});
}

TEST(Bits, TheLowestBitOfAnF32AndIntegersThatNoFloatHoldsAreExact) {
  check_every_pair<std::uint32_t>("F32", {0x3F800000, 0x3F800001, 0x7FC00000, 0x7FC00001, 0x80000000, 0});
  check_every_pair<std::uint64_t>("I64", {0, 1 << 24, (1 << 24) + 1, (1ULL << 53) + 1, 1ULL << 63, ~0ULL});
}

}  // namespace
}  // namespace pulsepack::test

// Contributions and outer steps, without a store.
#include <cfenv>
#include <cmath>

#include "kernels/kernel_set.h"
#include "loco/arithmetic.h"
#include "loco/contribution.h"
#include "loco/entries.h"
#include "loco/packs.h"
#include "model.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace pulsepack::loco {
namespace {

using test::Model;

void on_each_instruction_set(const std::function<void()>& check) {
  for (const KernelSet& set : available_kernels()) {
    SCOPED_TRACE(set.name);
    force_kernels(set.name);
    check();
  }
  force_kernels(available_kernels().front().name);
}

struct Format {
  Gate gate;
  int mantissa_bits;
  int lowest;
  double largest;

  // The specification's definition, in doubles.
  std::pair<bool, double> code(float x) const {
    const double unit = std::ldexp(1, std::max(x == 0 ? lowest : std::ilogb(x), lowest) - mantissa_bits);
    const double rounded = std::nearbyint(std::fabs(x) / unit) * unit;
    return {std::signbit(x), rounded > largest ? INFINITY : rounded};
  }

  // Within a few last places of a value of the format or of a tie, from below its range to above it.
  float edge_value(std::mt19937& random) const {
    const int top = std::min(std::ilogb(largest) + 1, 126);
    const int exponent =
        lowest - mantissa_bits - 2 + static_cast<int>(random() % (top - lowest + mantissa_bits + 3));
    const int shift = 22 - mantissa_bits;
    const auto bits =
        std::bit_cast<std::uint32_t>(std::ldexp(1.0F, exponent)) | (random() & 0x7FFFFF) >> shift << shift;
    return std::bit_cast<float>(
        static_cast<std::uint32_t>((bits + random() % 3 - 1) | (random() & kSignBit)));
  }
};

// Covers LOCO-3.
TEST(Gate, FollowsTheDefinitionAtTiesSubnormalsAndOverflow) {
  for (const Format& format : {Format{Gate::bf16, 7, -126, 0x1.FEp127}, Format{Gate::f16, 10, -14, 65504},
                               Format{Gate::f8_e4m3, 3, -6, 448}, Format{Gate::f8_e5m2, 2, -14, 57344}}) {
    std::mt19937 random(1);
    Model theta(40003);
    Model local = theta;
    Model expected = theta;
    for (std::size_t i = 0; i < theta.values.size(); ++i) {
      const float from = theta.values[i] = i % 101 == 0 ? -0.0F : format.edge_value(random);
      const float nudge = i % 2 == 0 ? 1 : static_cast<float>(1 << (22 - format.mantissa_bits));
      const float last_place = std::nextafter(std::fabs(from), INFINITY) - std::fabs(from);
      local.values[i] = from + last_place * nudge * static_cast<float>(static_cast<int>(random() % 5) - 2);
      const float update = 0.0F + (from - local.values[i]);
      expected.values[i] = format.code(from) != format.code(from - update) ? 0 : update;
    }
    on_each_instruction_set([&] {
      Model error(theta.values.size());
      contribute(theta.tensors(), local.tensors(), error.tensors(), {.gate = format.gate});
      EXPECT_TRUE(error == expected) << name_of(format.gate);
    });
  }
}

struct Outcome {
  Model theta;
  Model momentum;
  Model error;
  std::vector<Bytes> bundles;
  bool operator==(const Outcome&) const = default;
};

Outcome run_rounds(Model theta, const std::vector<Model>& locals, const Runtime& runtime) {
  const Model zeros(theta.values.size());
  Outcome out{std::move(theta), zeros, zeros};
  for (int round = 0; round < 2; ++round) {
    out.bundles.clear();
    for (Model local : locals) {
      const auto rank = static_cast<std::uint32_t>(out.bundles.size());
      out.bundles.push_back(
          contribute(out.theta.tensors(), local.tensors(), out.error.tensors(), {.rank = rank}, runtime));
    }
    outer_step(out.theta.tensors(), out.momentum.tensors(),
               std::vector<ByteView>(out.bundles.rbegin(), out.bundles.rend()), {}, {}, runtime);
  }
  return out;
}

// Covers LOCO-1.
TEST(Arithmetic, IsTheSameOnEveryInstructionSetThreadCountAndFloatMode) {
  Model theta(kBlockElements + 1004, 0.02F);
  for (std::size_t i = 0; i < theta.values.size(); i += 7) theta.values[i] *= 1e-37F;
  std::vector<Model> locals(3, theta);
  for (std::size_t rank = 0; rank < locals.size(); ++rank) {
    for (std::size_t i = rank; i < theta.values.size(); i += 2) locals[rank].values[i] *= 1.003F;
  }
  const Outcome expected = run_rounds(theta, locals, {.threads = 1});
  ASSERT_TRUE(std::ranges::any_of(expected.momentum.values,
                                  [](float m) { return std::fpclassify(m) == FP_SUBNORMAL; }));
  on_each_instruction_set([&] {
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);  // flush to zero, and read subnormals as zero
    const unsigned mode = _mm_getcsr();
#endif
    const Outcome outcome = run_rounds(theta, locals, {.threads = 2});
#ifdef __x86_64__
    EXPECT_EQ(_mm_getcsr() >> 6, mode >> 6);
#endif
    std::fesetenv(FE_DFL_ENV);
    EXPECT_TRUE(outcome == expected);
  });
}

// Covers LOCO-4.
TEST(Contribution, IsSmallAndCanBeTakenBack) {
  for (const float deviation : {5.7e-7F, 1.6e-6F}) {
    // An update that comes from the error buffer has random bits down to its last place: the worst case.
    Model theta(400003, 0.02F);
    const Model update(theta.values.size(), deviation, 1);
    Model error = update;
    const Bytes bundle =
        contribute(theta.tensors(), theta.tensors(), error.tensors(), {.key = SigningKey::generate()});
    const auto entries = static_cast<double>(count_entries(open_bundle("", bundle, {}).payloads));
    EXPECT_THAT(entries / 400003, testing::AllOf(testing::Ge(0.02), testing::Le(0.055)));
    EXPECT_LE(static_cast<double>(bundle.size()) / entries, 4.3);
    EXPECT_EQ(std::ranges::count(error.values, 0.0F), entries);
    take_back(error.tensors(), bundle);
    EXPECT_TRUE(error == update);
  }
}

TEST(Contribution, IsCutIntoPacks) {
  ThreadPool pool(2);
  const Packed packed = pack_blocks(65, pool, [](unsigned, std::uint64_t block, Bytes& payload) {
    payload.resize(kBlockSize);
    payload[0] = static_cast<std::uint8_t>(block);
  });
  EXPECT_EQ(packed.packs.size(), 2);
  EXPECT_EQ(payloads_of(packed.packs, packed.bytes).at(64)[0], 64);
}

TEST(Entries, DecodeTheExampleOfTheSpecification) {
  Model model(11);
  const Bytes payload = {0xd6, 0xc3, 0x7a, 0x0f, 0xd5, 0xda, 0xa4, 0xba, 2,    2, 0,    0, 0,
                         0,    0,    0,    0,    0x80, 0,    0,    0x3f, 0xbf, 1, 0x12, 0};
  EntryReader reader;
  const Entries entries = reader.take(payload, Arrays("theta", model.tensors()), 1);
  EXPECT_THAT(std::vector(entries.positions.begin(), entries.positions.end()), testing::ElementsAre(2, 7));
  EXPECT_THAT(std::vector(entries.values.begin(), entries.values.end()), testing::ElementsAre(1.0F, -0.5F));
}

class Refusal : public testing::Test {
 protected:
  Bytes bundle(const ContributionOptions& options) {
    Model error;
    return contribute(theta_.tensors(), theta_.wandered(1e-3F, options.rank + 1).tensors(), error.tensors(),
                      options);
  }
  // Rank 1's, with this value for every element of the last block.
  Bytes bundle_of(float value) {
    ThreadPool pool(1);
    const Packed packed = pack_blocks(2, pool, [&](unsigned, std::uint64_t block, Bytes& payload) {
      if (block == 1) EntryWriter().put({.values = std::vector(1000, value)}, 1000, payload);
    });
    Bytes bytes = encode_contribution(
        {{}, 1, 1, Arrays("", theta_.tensors()).digest(pool), Gate::bf16, packed.packs}, {});
    append(bytes, packed.bytes);
    return bytes;
  }
  void step(const std::vector<Bytes>& bundles, const std::vector<PublicKey>& trust = {}) {
    outer_step(theta_.tensors(), momentum_.tensors(), std::vector<ByteView>(bundles.begin(), bundles.end()),
               {.lr = 4}, trust);
  }
  // Covers LOCO-8.
  void TearDown() override {
    EXPECT_TRUE(theta_ == Model(1003, 0.02F));
    EXPECT_TRUE(momentum_ == Model(1003, 1e-4F));
  }

  Model theta_{1003, 0.02F};
  Model momentum_{1003, 1e-4F};
};

// Covers LOCO-2.
TEST_F(Refusal, OfAnUpdateThatIsNotFinite) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    for (const std::size_t at : {20, 999}) {
      Model local = theta_.wandered(1e-3F, 1);
      local.values[3 + at] = bad;
      on_each_instruction_set([&] {
        EXPECT_ERROR(bad_checkpoint, "element " + std::to_string(at) + " of tensor 'w'",
                     contribute(theta_.tensors(), local.tensors(), momentum_.tensors()));
      });
    }
  }
}

// Covers LOCO-5, LOCO-11.
TEST_F(Refusal, OfValuesAndResultsThatAreNotFinite) {
  EXPECT_ERROR(malformed, "contribution 1: it holds a NaN", step({bundle({}), bundle_of(NAN)}));
  EXPECT_ERROR(malformed, "tensor 'w'", step({bundle({}), bundle_of(-INFINITY)}));
  EXPECT_ERROR(malformed, "NaN", take_back(momentum_.tensors(), bundle_of(NAN)));
  on_each_instruction_set([&] {
    EXPECT_ERROR(bad_checkpoint, "tensor 'w'", step({bundle({}), bundle_of(3e38F)}));
  });
}

// Covers LOCO-6, LOCO-7.
TEST_F(Refusal, OfTheWrongThetaARepeatedRankOrAnotherRound) {
  Model other = theta_.wandered(1e-6F, 9);
  const Bytes stale = contribute(other.tensors(), theta_.tensors(), Model().tensors(), {.rank = 3});
  EXPECT_ERROR(wrong_base, "rank 3 started from the wrong theta", step({bundle({}), stale}));
  EXPECT_ERROR(conflict, "repeats the rank 2", step({bundle({.rank = 2}), bundle({}), bundle({.rank = 2})}));
  EXPECT_ERROR(conflict, "another run or round", step({bundle({}), bundle({.round = 2, .rank = 1})}));
}

// Covers LOCO-17.
TEST_F(Refusal, OfAnUnknownSigner) {
  const SigningKey known = SigningKey::generate();
  const SigningKey stranger = SigningKey::generate();
  EXPECT_ERROR(untrusted, "unknown signer " + stranger.public_key().hex(),
               step({bundle({.key = known}), bundle({.rank = 1, .key = stranger})}, {known.public_key()}));
  EXPECT_ERROR(untrusted, "not signed", step({bundle({})}, {known.public_key()}));
}

// Covers LOCO-14, LOCO-22.
TEST_F(Refusal, OfDamageAnywhere) {
  const Bytes whole = bundle({});
  for (std::size_t at = 0; at < whole.size(); at += at < 300 ? 1 : 97) {
    Bytes damaged = whole;
    damaged[at] ^= 4;
    EXPECT_ERROR(corrupt, "contribution 0", step({damaged}));
    damaged.resize(at);
    EXPECT_ERROR(corrupt, "contribution 0", step({damaged}));
  }
  Bytes longer = whole;
  longer.push_back(0);
  EXPECT_ERROR(corrupt, "follow its last pack", step({longer}));
}

TEST_F(Refusal, OfTensorsThatDisagreeOrShareMemory) {
  Tensors reshaped = momentum_.tensors();
  reshaped[2].shape = {3, 1};
  EXPECT_ERROR(usage, "tensor 'b' must be in both", contribute(theta_.tensors(), theta_.tensors(), reshaped));
  EXPECT_ERROR(usage, "shares memory", contribute(theta_.tensors(), momentum_.tensors(), theta_.tensors()));
  Tensors tied = theta_.tensors();
  tied.push_back({"tied", {3}, tied[2].values});
  EXPECT_ERROR(usage, "shares memory", take_back(tied, bundle({})));
  EXPECT_ERROR(usage, "at least one", step({}));
}

}  // namespace
}  // namespace pulsepack::loco

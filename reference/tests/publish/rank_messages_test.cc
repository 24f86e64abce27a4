#include "publish/rank_messages.h"

#include "base/sha256.h"
#include "pipeline/replay_plan.h"
#include "pulsepack/advice.h"
#include "support/helpers.h"

namespace pulsepack {
namespace {

const Digest kOne = sha256(bytes_of("one"));
const Digest kTwo = sha256(bytes_of("two"));

RankOrder order_with_base() {
  const std::vector<Hop> path = {{{"anchors/1-a", 10, kOne}, kTwo, {}, 11},
                                 {{"deltas/2-d", 20, kTwo}, kOne, kTwo, 21}};
  return {RankOrder::Kind::pack, 3, Step{4}, DeltaBase{kOne, 9, {{1, 2, 3}}, path}, kTwo,
          {{"sse", "AES256"}}};
}

TEST(RankMessages, AnOrderArrivesWhole) {
  const RankOrder sent = order_with_base();
  const RankOrder got = decode_rank_order(encode_rank_order(sent));
  EXPECT_EQ(std::tie(got.kind, got.generation, got.step, got.manifest, got.bucket),
            std::tie(sent.kind, sent.generation, sent.step, sent.manifest, sent.bucket));
  const DeltaBase& base = got.base.value();
  EXPECT_EQ(std::tie(base.manifest, base.block_count, base.spans),
            std::tie(kOne, sent.base->block_count, sent.base->spans));
  ASSERT_EQ(base.path.size(), 2);
  for (std::size_t i = 0; i < 2; ++i) {
    const auto fields = [](const Hop& hop) {
      return std::tie(hop.root, hop.target, hop.base, hop.total_size);
    };
    EXPECT_EQ(fields(base.path[i]), fields(sent.base->path[i]));
  }
  EXPECT_FALSE(decode_rank_order(encode_rank_order({})).base);
}

TEST(RankMessages, AReportArrivesWhole) {
  const RankReport sent{kOne, {{7, {kTwo, 8}, 9}}, {5, 2}, {{"deltas/2-p", 99, 7, 7, {.inlined = {1, 2}}}}};
  const RankReport got = decode_rank_report(encode_rank_report(sent), 1);
  EXPECT_EQ(got.tensors, kOne);
  ASSERT_EQ(got.blocks.size(), 1);
  EXPECT_THAT(got.blocks[0], testing::FieldsAre(7, BlockDigest{kTwo, 8}, 9));
  EXPECT_THAT(got.elements, testing::FieldsAre(5, 2));
  EXPECT_EQ(got.packs, sent.packs);
}

TEST(RankMessages, AnErrorKeepsAllButItsMessageWhichGainsTheRank) {
  const Error denied(ErrorClass::denied, "no", "deltas/2-p",
                     std::make_error_code(std::errc::permission_denied));
  const Error listing = Error(ErrorClass::unavailable, "no").with_origin(ErrorOrigin::listing);
  const Error hinted =
      Error(ErrorClass::usage, "no").with_more_hints({Advice::give_key, {Advice::include, "'*.pt'"}});
  const auto fields = [](const Error& error) {
    return std::tuple(error.error_class(), error.origin(), error.object(), error.cause(), error.hints());
  };
  for (const Error& sent : {denied, listing, hinted}) {
    try {
      decode_rank_report(encode_rank_failure(sent), 3);
      ADD_FAILURE();
    } catch (const Error& got) {
      EXPECT_STREQ(got.what(), "rank 3: no");
      EXPECT_EQ(fields(got), fields(sent));
      EXPECT_EQ(dynamic_cast<const EdgeError*>(&got), nullptr);
    }
  }
  EXPECT_THAT([&] { decode_rank_report(encode_rank_failure(EdgeError(denied, "deltas/2-d")), 3); },
              testing::Throws<EdgeError>(testing::Property(&EdgeError::edge, "deltas/2-d")));
}

TEST(RankMessages, DamagedMessagesAreRefused) {
  const Bytes order = encode_rank_order(order_with_base());
  EXPECT_ERROR(malformed, "FlatBuffer", decode_rank_order(ByteView(order).first(order.size() / 2)));
  EXPECT_ERROR(malformed, "FlatBuffer", decode_rank_report({}, 1));
  EXPECT_ERROR(malformed, "unknown value", decode_rank_order(encode_rank_order({RankOrder::Kind{9}})));
  EXPECT_ERROR(malformed, "unknown value",
               decode_rank_report(encode_rank_failure({ErrorClass{99}, "no"}), 1));
  const Error error = Error(ErrorClass::io, "no").with_more_hints({Advice{255}});
  EXPECT_ERROR(malformed, "unknown value", decode_rank_report(encode_rank_failure(error), 1));
}

}  // namespace
}  // namespace pulsepack

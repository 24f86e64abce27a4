#include "repository/repository.h"

#include "base/sha256.h"
#include "repository/attempt.h"
#include "repository/range_cache.h"
#include "store/store_helpers.h"
#include "support/hooked_store.h"

namespace pulsepack::test {
namespace {

TEST(Repository, MetersAStoreThatKnowsNothingOfMetering) {
  std::map<Phase, std::uint64_t> bytes;
  const Repository repository(std::make_shared<MemoryStore>(),
                              {.on_work = [&](const Work& work) { bytes[work.phase] += work.bytes; }});
  repository.put("deltas/a", Bytes(1000));
  repository.swap_chain(Bytes(20), {});
  repository.get_range("deltas/a", {1, 300}, [](ByteView) {});
  repository.get_chain(repository.get_chain().version);
  EXPECT_EQ(bytes[Phase::upload], 1020U);
  EXPECT_EQ(bytes[Phase::fetch], 320U);
}

TEST(Repository, WhatTheCacheAnswersIsNoTraffic) {
  RangeCache cache(kMiB);
  std::uint64_t fetched = 0;
  HookedStore store;
  store.put("deltas/a", Bytes(1000));
  const Repository repository(
      store, {.on_work = [&](const Work& work) { fetched += work.bytes; }, .range_cache = &cache});
  for (unsigned i = 0; i < 3; ++i) EXPECT_EQ(repository.get("deltas/a", kKiB + i).bytes.size(), 1000U);
  EXPECT_EQ(fetched, 1000U);
  EXPECT_EQ(store.bytes_read, 1000U);
  EXPECT_ERROR(limit, "deltas/a", repository.get("deltas/a", 999));
}

TEST(Repository, TheCacheGivesAChunkOnlyForItsOwnPlaceAndHash) {
  HookedStore store;
  const Repository repository = Repository(store).with_cache();
  const Bytes chunk(10, 7);
  const Digest hash = sha256(chunk);
  repository.cache_chunk("deltas/a", 16, hash, chunk);
  EXPECT_THAT(repository.cached_chunk("deltas/a", {16, 10}, hash), testing::Pointee(chunk));
  EXPECT_EQ(repository.cached_chunk("deltas/b", {16, 10}, hash), nullptr);
  EXPECT_EQ(repository.cached_chunk("deltas/a", {0, 10}, hash), nullptr);
  EXPECT_EQ(repository.cached_chunk("deltas/a", {16, 11}, hash), nullptr);
  EXPECT_EQ(repository.cached_chunk("deltas/a", {16, 10}, Digest{}), nullptr);
}

TEST(Repository, GivesEachErrorItsOrigin) {
  HookedStore store;
  const Repository repository(store);
  repository.put("deltas/a", Bytes(9));
  const auto refuse = [](ByteView) { throw Error(ErrorClass::io, "the disk is full"); };
  const Error of_sink = error_from([&] { repository.get_range("deltas/a", {0, 9}, refuse); });
  EXPECT_EQ(of_sink.origin(), ErrorOrigin::other);
  EXPECT_FALSE(of_sink.allows(Recovery::other_source));

  store.before = [](std::string_view, const std::string&) { throw Error(ErrorClass::denied, "no"); };
  const Error of_object = error_from([&] { repository.get_range("deltas/a", {0, 9}, refuse); });
  EXPECT_EQ(of_object.origin(), ErrorOrigin::store);
  EXPECT_EQ(of_object.object(), "deltas/a");
  EXPECT_TRUE(of_object.allows(Recovery::other_source));

  const Error of_listing = error_from([&] { repository.list("deltas/"); });
  EXPECT_EQ(of_listing.origin(), ErrorOrigin::listing);
  EXPECT_FALSE(of_listing.allows(Recovery::other_source));
}

TEST(Repository, AWrappedDirectoryKeepsItsGuard) {
  const TempDir folder;
  write_text(folder / "model.safetensors", "x");
  HookedStore wrapper(open_store(folder.path()));
  EXPECT_ERROR(usage, "is no store", Repository(wrapper).check_fit_for_new_run());
}

TEST(Attempt, NamesObjectsAsTheSweepExpects) {
  const Repository repository(std::make_shared<MemoryStore>());
  Attempt attempt(repository, 7, {.random = [](MutableByteView out) { std::ranges::fill(out, 0xab); }});
  const std::string pack = attempt.new_key({ObjectKind::pack, Step{5}, ObjectKind::delta});
  const std::vector keys = {pack,
                            index_key_of(pack),
                            attempt.new_key({ObjectKind::anchor, Step{5}}),
                            attempt.new_key({ObjectKind::file_page, Step{5}}),
                            attempt.new_key({ObjectKind::chain_page}),
                            attempt.put_pending_mark()};
  EXPECT_THAT(keys, testing::ElementsAre("deltas/00000007-abababababababab-0.step5.pack",
                                         "deltas/00000007-abababababababab-0.step5.index",
                                         "anchors/00000007-abababababababab-1.step5.anchor",
                                         "manifests/00000007-abababababababab-2.step5.files",
                                         "pages/00000007-abababababababab-3.page",
                                         "anchors/00000007-abababababababab-4.pending"));
  EXPECT_THAT(keys, testing::Each(testing::Truly(is_attempt_key)));
  EXPECT_FALSE(is_attempt_key(kept_chain_key(1)));
}

}  // namespace
}  // namespace pulsepack::test

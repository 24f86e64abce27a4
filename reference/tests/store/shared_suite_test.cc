// The behaviour that every back end shares.
#include <atomic>
#include <barrier>

#include "repository/repository.h"
#include "store/shared_suite.h"
#include "store/store_helpers.h"

namespace pulsepack::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Covers STO-3.
TEST_P(StoreReading, GivesWholeObjectsAndRanges) {
  const Bytes pack = random_bytes(5 * kMiB + 3, 1);
  writer->put("anchors/a-1.pack", pack);
  EXPECT_TRUE(fetch(*store, "anchors/a-1.pack").bytes == pack);
  EXPECT_EQ(store->size_of("anchors/a-1.pack"), pack.size());
  for (const ByteRange range : {ByteRange{0, 1}, {pack.size() - 1, 1}, {70'001, 600'000}, {0, pack.size()}}) {
    EXPECT_TRUE(read_range(*store, "anchors/a-1.pack", range) == slice(pack, range)) << range.offset;
  }
}

// Covers STO-8.
TEST_P(StoreReading, TellsAbsentFromEmptyFromShort) {
  EXPECT_EQ(fetch(*store, "chain").state, State::absent);
  EXPECT_EQ(store->size_of("deltas/a"), std::nullopt);
  EXPECT_ERROR(missing, "deltas/a", read_range(*store, "deltas/a", {0, 1}));
  EXPECT_EQ(error_from([&] { read_range(*store, "deltas/a", {0, 1}); }).object(), "deltas/a");

  writer->put("deltas/a", {});
  EXPECT_EQ(fetch(*store, "deltas/a").state, State::fetched);
  EXPECT_EQ(store->size_of("deltas/a"), 0U);
  EXPECT_ERROR(corrupt, "ends before byte 1", read_range(*store, "deltas/a", {0, 1}));

  writer->put("deltas/b", bytes_of("12345"));
  for (const ByteRange range : {ByteRange{3, 3}, {5, 1}, {std::uint64_t{1} << 40, 1}}) {
    EXPECT_ERROR(corrupt, "ends before", read_range(*store, "deltas/b", range));
  }
  EXPECT_ERROR(usage, "range", read_range(*store, "deltas/b", {0, 0}));
  EXPECT_ERROR(usage, "range", read_range(*store, "deltas/b", {UINT64_MAX, 2}));
}

// Covers STO-9.
TEST_P(StoreReading, BoundsAWholeObject) {
  writer->put("pages/a", random_bytes(100'000, 2));
  EXPECT_EQ(store->get("pages/a", 100'000, {}).bytes.size(), 100'000U);
  EXPECT_ERROR(limit, "99999", store->get("pages/a", 99'999, {}));
}

// Covers STO-12.
TEST_P(StoreReading, SeesQuickChangesOfTheSameSize) {
  std::optional<ObjectVersion> known;
  for (const std::string text : {"one", "two", "six"}) {
    writer->put("chain", bytes_of(text));
    const VersionedObject seen = fetch(*store, "chain", known);
    ASSERT_EQ(text_of(seen.bytes), text);
    known = seen.version;
    const VersionedObject again = fetch(*store, "chain", known);
    EXPECT_EQ(again.state, State::unchanged);
    EXPECT_EQ(again.version, known);
  }
  writer->remove("chain");
  EXPECT_EQ(fetch(*store, "chain", known).state, State::absent);
}

TEST_P(StoreReading, PassesOnTheSinksException) {
  writer->put("deltas/a", random_bytes(kMiB, 3));
  const auto refuse = [](ByteView /*piece*/) { throw Error(ErrorClass::mismatch, "mine"); };
  EXPECT_STREQ(error_from([&] { store->get_range("deltas/a", {0, kMiB}, refuse); }).what(), "mine");
  EXPECT_EQ(read_range(*store, "deltas/a", {1, 9}).size(), 9U);
}

// Covers STO-1.
TEST_P(StoreReading, RefusesBadKeys) {
  for (const std::string key : {"", "../x", "a/../b", "a..b", "/a", "a/", "a/b/c", "A", "a b", "a?b", "a%2f",
                                ".lock", "a/.b", "a\n"}) {
    EXPECT_ERROR(usage, "not a valid key", fetch(*store, key));
    EXPECT_ERROR(usage, "not a valid key", store->size_of(key));
    EXPECT_ERROR(usage, "not a valid key", read_range(*store, key, {0, 1}));
    EXPECT_ERROR(usage, "not a valid key", writer->put(key, {}));
    EXPECT_ERROR(usage, "not a valid key", writer->compare_and_swap(key, {}, {}));
    EXPECT_ERROR(usage, "not a valid key", writer->remove(key));
  }
  EXPECT_ERROR(usage, "valid key", keys_in(*writer, "../"));
}

// Covers STO-5.
TEST_P(StoreWriting, ReplacesListsAndRemoves) {
  EXPECT_THAT(keys_in(*store), IsEmpty());
  for (const std::string key : {"chain", "anchors/1", "deltas/10", "deltas/11", "deltas/2"})
    store->put(key, bytes_of("old"));
  store->put("deltas/2", bytes_of("newer"));
  EXPECT_EQ(text_in(*store, "deltas/2"), "newer");
  store->list("deltas/2", [](const ListedObject& object) { EXPECT_EQ(object.size, 5U); });
  EXPECT_THAT(keys_in(*store, "deltas/1"), ElementsAre("deltas/10", "deltas/11"));
  EXPECT_THAT(keys_in(*store, "an"), ElementsAre("anchors/1"));
  EXPECT_THAT(keys_in(*store, "pages/"), IsEmpty());
  store->remove("deltas/10");
  store->remove("deltas/10");
  EXPECT_THAT(keys_in(*store), ElementsAre("anchors/1", "chain", "deltas/11", "deltas/2"));
}

// Covers STO-4.
TEST_P(StoreWriting, SwapsOnlyFromTheExpectedVersion) {
  const Repository repository(store);
  ASSERT_TRUE(repository.compare_and_swap("chain", bytes_of("one"), {}));
  EXPECT_FALSE(repository.compare_and_swap("chain", bytes_of("bad"), {}));
  const ObjectVersion first = fetch(*store, "chain").version;
  ASSERT_TRUE(repository.compare_and_swap("chain", bytes_of("two"), first));
  EXPECT_FALSE(repository.compare_and_swap("chain", bytes_of("bad"), first));
  EXPECT_FALSE(repository.compare_and_swap("chain", bytes_of("bad"), ""));
  EXPECT_EQ(text_in(*store, "chain"), "two");

  const ObjectVersion second = fetch(*store, "chain").version;
  store->remove("chain");
  EXPECT_FALSE(repository.compare_and_swap("chain", bytes_of("bad"), second));
  EXPECT_THAT(keys_in(*store), IsEmpty());
}

// Covers STO-4, STO-15.
TEST_P(StoreWriting, OneOfEightRacingWritersWins) {
  constexpr int kWriters = 8;
  std::optional<ObjectVersion> version;
  for (int round = 0; round < 6; ++round) {
    std::barrier start(kWriters);
    std::atomic<int> winners = 0;
    std::string winning_text;
    const auto race = [&](int index) {
      const Repository own(open_again ? open_again() : store);
      EXPECT_TRUE(round > 0 || own.honours_preconditions());
      const std::string text = std::to_string(round * kWriters + index);
      start.arrive_and_wait();
      if (own.compare_and_swap("chain", bytes_of(text), version) && winners++ == 0) winning_text = text;
    };
    std::vector<std::jthread> writers(kWriters);
    for (int index = 0; index < kWriters; ++index) writers[index] = std::jthread(race, index);
    writers.clear();
    ASSERT_EQ(winners, 1);
    EXPECT_EQ(text_in(*store, "chain"), winning_text);
    version = fetch(*store, "chain").version;
  }
  EXPECT_THAT(keys_in(*store), ElementsAre("chain"));
}

}  // namespace
}  // namespace pulsepack::test

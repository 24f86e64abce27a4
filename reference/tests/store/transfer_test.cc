// Downloads and uploads over a network that fails.
#include <atomic>
#include <future>

#include "store/store_helpers.h"

namespace pulsepack::test {
namespace {

using std::chrono::milliseconds;

class Transfer : public testing::Test {
 protected:
  Transfer() { server.objects().put(key, pack); }

  Runtime recording_sleeps() {
    return {.sleep = [this](milliseconds duration) { sleeps.push_back(duration); }};
  }

  FaultServer server{Service::s3};
  const std::string key = "deltas/a";
  const Bytes pack = random_bytes(400'000, 1);
  const ByteRange range{1000, 300'000};
  std::vector<milliseconds> sleeps;
};

// Covers STO-10.
TEST_F(Transfer, ResumesInMidBodyWhateverTheServerThenSends) {
  const auto store = server.open();
  for (const Fault resume :
       {Fault::none, Fault::ignore_range, Fault::early_range, Fault::late_range, Fault::bare_range}) {
    server.clear_log();
    server.script({}, {Fault::cut_body, resume});
    EXPECT_TRUE(read_range(*store, key, range) == slice(pack, range));
    EXPECT_EQ(server.log().at(1).header("range"), "bytes=151000-300999");

    server.clear_log();
    server.script({}, {Fault::cut_body, resume});
    EXPECT_TRUE(fetch(*store, key).bytes == pack);
    EXPECT_EQ(server.log().at(1).header("range"), "bytes=200000-");
  }
}

// Such a reply looks like a whole object, and is long enough to hold the range's own offsets.
TEST_F(Transfer, TakesNoBareRangeForTheWholeObject) {
  const auto store = server.open();
  for (const ByteRange asked : {range, {1, 300'000}, {0, 300'000}, {399'000, 1000}}) {
    server.script({}, {Fault::bare_range});
    EXPECT_TRUE(read_range(*store, key, asked) == slice(pack, asked)) << asked.offset;
  }
  server.script({}, {Fault::bare_range, Fault::bare_range});
  EXPECT_TRUE(read_range(*store, key, range) == slice(pack, range));
}

TEST_F(Transfer, StopsAskingForRangesThatKeepComingWrong) {
  server.script({}, std::vector(20, Fault::late_range));
  EXPECT_TRUE(read_range(*server.open(), key, range) == slice(pack, range));
  EXPECT_EQ(server.log().size(), 3U);
}

// Covers STO-10.
TEST_F(Transfer, UsesNoByteOfAnAnswerThatDoesNotSayWhereItLies) {
  const auto store = server.open({.retries = 1});
  for (const std::string place :
       {"", "bytes 0-9/4", "bytes 3-0/9", "bytes 0-1/9", "bytes */9", "0-3", "bytes -/"}) {
    always_reply(server, {206, {{"content-range", place}}, "abcd"});
    EXPECT_ERROR(unavailable, "another range", store->get_range(key, {0, 2}, [](ByteView) { FAIL(); }))
        << place;
  }
  always_reply(server, {200, {{"content-range", "bytes 4-7/9"}}, "4567"});
  EXPECT_EQ(text_of(read_range(*store, key, {5, 2})), "56");
  always_reply(server, {200, {{"content-encoding", "gzip"}}, "abcd"});
  EXPECT_ERROR(unavailable, "'gzip'", read_range(*store, key, {0, 2}));
}

// Covers STO-11.
TEST_F(Transfer, NeverJoinsTwoStatesOfAnObject) {
  for (const std::string name : {"chain", "pages/a"}) {
    const std::string second_etag = name == "chain" ? "a" : "b";
    std::atomic<int> count = 0;
    server.intercept([&](const Request& /*request*/) {
      if (count++ == 0) return Reply{200, {{"etag", "a"}}, "old old", Reply::Ending::cut};
      return Reply{200, {{"etag", second_etag}}, "new new"};
    });
    EXPECT_EQ(text_in(*server.open(), name), "new new");
  }
}

// Covers STO-9.
TEST_F(Transfer, BoundsWhatItBuffers) {
  const auto store = server.open({.retries = 0});
  always_reply(server, {200, {{"etag", "a"}}, std::string(kMiB, 'x'), Reply::Ending::unframed});
  EXPECT_ERROR(limit, "larger than", store->get(key, 1000, {}));
  EXPECT_EQ(store->size_of(key), kMiB);
  EXPECT_ERROR(unavailable, "ended early", read_range(*store, key, {0, 2 * kMiB}));

  always_reply(server, {.body = std::string(17 * kMiB, ' ')});
  EXPECT_ERROR(limit, "listing", keys_in(*store));

  Reply talkative;
  for (int i = 0; i < 40; ++i) talkative.headers["x-" + std::to_string(i)] = std::string(8000, 'x');
  always_reply(server, talkative);
  EXPECT_ERROR(limit, "headers", fetch(*store, key));
}

// Covers STO-13.
TEST_F(Transfer, RetriesAreBoundedAndWaitLongerEachTime) {
  server.script({}, std::vector(20, Fault::slow_down));
  std::vector<std::string> notices;
  Runtime runtime = recording_sleeps();
  runtime.on_notice = [&](std::string_view notice) { notices.emplace_back(notice); };
  const Error error = error_from([&] { server.open({.retries = 7}, runtime)->put(key, pack); });
  EXPECT_EQ(error.error_class(), ErrorClass::unavailable);
  EXPECT_EQ(error.object(), key);
  EXPECT_THAT(error.what(), testing::HasSubstr("8 times in a row (HTTP 503 SlowDown)"));
  EXPECT_EQ(server.log().size(), 8U);
  ASSERT_EQ(sleeps.size(), 7U);
  EXPECT_TRUE(std::ranges::is_sorted(sleeps));
  EXPECT_GE(sleeps.back(), 32 * sleeps.front());
  EXPECT_THAT(notices, testing::ElementsAre(testing::HasSubstr("still trying")));
}

TEST_F(Transfer, HonoursRetryAfterUpToALimit) {
  server.script({}, {Fault::too_many_requests});
  const auto store = server.open({.retries = 1}, recording_sleeps());
  EXPECT_EQ(store->size_of(key), pack.size());
  EXPECT_THAT(sleeps, testing::Contains(milliseconds(1000)));
  always_reply(server, {503, {{"retry-after", "999999"}}});
  EXPECT_ERROR(unavailable, "503", store->size_of(key));
  EXPECT_EQ(std::ranges::max(sleeps), milliseconds(120'000));
}

TEST_F(Transfer, ProgressResetsTheCount) {
  const auto store = server.open({.retries = 1});
  server.script({}, std::vector(8, Fault::cut_body));
  EXPECT_TRUE(read_range(*store, key, range) == slice(pack, range));
  server.script({}, std::vector(8, Fault::cut_body));
  EXPECT_TRUE(fetch(*store, key).bytes == pack);

  server.set_quirks({.ignores_range = true});
  server.script({}, std::vector(8, Fault::cut_body));
  EXPECT_ERROR(unavailable, "2 times", read_range(*store, key, range));
}

TEST_F(Transfer, LeavesAStalledConnection) {
  const auto store = server.open({.stall_timeout = milliseconds(200)});
  server.script({"GET"}, {Fault::stall});
  EXPECT_TRUE(read_range(*store, key, range) == slice(pack, range));
  server.script({"PUT"}, {Fault::stall});
  store->put("deltas/b", pack);
  EXPECT_GE(server.log({"PUT"}).size(), 2U);
}

TEST_F(Transfer, StopsInMidTransfer) {
  std::stop_source stop;
  const auto store = server.open({.stall_timeout = std::chrono::hours(1)}, {.stop = stop.get_token()});
  server.script({}, {Fault::stall});
  std::promise<void> stalled;
  const std::jthread stopper([&] {
    stalled.get_future().wait();
    stop.request_stop();
  });
  std::size_t received = 0;
  const auto count = [&](ByteView piece) {
    received += piece.size();
    if (received == range.size / 2) stalled.set_value();
  };
  EXPECT_ERROR(cancelled, "stopped", store->get_range(key, range, count));
}

TEST_F(Transfer, ReusesConnections) {
  const auto store = server.open();
  for (int i = 0; i < 3; ++i) {
    store->put("deltas/b", pack);
    read_range(*store, key, range);
    fetch(*store, "chain");
  }
  EXPECT_EQ(server.connections_accepted(), 1U);
}

// Only lower bounds, which a busy machine cannot break.
TEST_F(Transfer, ConnectionsShareARateLimitAndAThrottle) {
  const auto time_both_ways = [&](Store& store) {
    const auto start = std::chrono::steady_clock::now();
    std::jthread upload([&] { store.put("deltas/b", pack); });
    EXPECT_TRUE(fetch(store, key).bytes == pack);
    upload.join();
    return std::chrono::steady_clock::now() - start;
  };
  EXPECT_GE(time_both_ways(*server.open({.max_bytes_per_second = 2'000'000}, {})), milliseconds(330));
  server.throttle(2'000'000);
  EXPECT_GE(time_both_ways(*server.open()), milliseconds(330));
  server.throttle(0);
  server.delay({"", key}, milliseconds(100));
  EXPECT_GE(time_both_ways(*server.open()), milliseconds(100));
}

TEST(RateLimiter, GrantsTheRateAndSavesLittleUp) {
  RateLimiter limiter(1000);
  const RateLimiter::Clock::time_point start{};
  EXPECT_EQ(limiter.reserve(550, start), milliseconds(500));
  EXPECT_EQ(limiter.reserve(500, start), milliseconds(1000));
  EXPECT_EQ(limiter.reserve(550, start + std::chrono::hours(1)), milliseconds(500));
}

TEST_F(Transfer, GoesThroughAProxy) {
  FaultServer proxy(Service::s3);
  proxy.objects().put(key, bytes_of("by proxy"));
  EXPECT_EQ(text_in(*server.open({.proxy = proxy.endpoint()}), key), "by proxy");
  const ScopedVariable variable("http_proxy", proxy.endpoint());
  EXPECT_EQ(text_in(*server.open(), key), "by proxy");
  EXPECT_TRUE(server.log().empty());
}

// Covers STO-13.
TEST(FailingNetwork, EverythingCompletesWhenThirtyPercentOfRequestsFail) {
  for (const Service service : {Service::s3, Service::gcs, Service::http}) {
    FaultServer server(service);
    server.set_quirks({.listing_page_size = 7});
    server.fail_randomly(0.3, 1);
    const auto store = server.open();
    Store& writer = service == Service::http ? server.objects() : *store;
    for (std::uint64_t seed = 0; seed < 60; ++seed) {
      const std::string key = "deltas/" + std::to_string(seed);
      const Bytes pack = random_bytes(50'000, seed);
      writer.put(key, pack);
      ASSERT_TRUE(fetch(*store, key).bytes == pack);
      ASSERT_TRUE(read_range(*store, key, {seed, 40'000}) == slice(pack, {seed, 40'000}));
      ASSERT_EQ(store->size_of(key), pack.size());
    }
    EXPECT_EQ(keys_in(writer).size(), 60U);
    const auto log = server.log();
    EXPECT_GT(std::ranges::count_if(log, [](const auto& entry) { return entry.fault != Fault::none; }), 50);
  }
}

}  // namespace
}  // namespace pulsepack::test

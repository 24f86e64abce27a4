#include "repository/repository.h"
#include "store/store_helpers.h"
#include "support/hooked_store.h"

namespace pulsepack::test {
namespace {

class Probe : public testing::Test {
 protected:
  FaultServer server{Service::s3};
  std::shared_ptr<Store> store = server.open();
  Repository repository{store};
};

// Covers STO-15.
TEST_F(Probe, TheProbeFindsIgnoredPreconditionsOnceAndLeavesNothing) {
  for (const std::size_t ignored : {1, 3}) {
    std::vector<Fault> faults(ignored, Fault::none);
    faults.push_back(Fault::ignore_preconditions);
    server.script({"PUT"}, faults);
    const Repository fresh(server.open());
    EXPECT_FALSE(fresh.honours_preconditions());
    server.clear_log();
    EXPECT_FALSE(fresh.honours_preconditions());
    EXPECT_TRUE(server.log().empty());
  }
  server.script({"PUT"}, {Fault::lost_reply, Fault::none, Fault::lost_reply});
  EXPECT_TRUE(repository.honours_preconditions());
  server.script({"PUT"}, {Fault::none, Fault::server_error});
  EXPECT_ERROR(unavailable, "500", Repository(server.open({.retries = 0})).honours_preconditions());
  EXPECT_TRUE(keys_in(server.objects()).empty());
}

TEST_F(Probe, ASingleWriterCanUseAStoreThatRejectsPreconditions) {
  server.intercept([](const Request& request) -> std::optional<Reply> {
    if (request.method != "PUT" || (request.header("if-match") + request.header("if-none-match")).empty())
      return {};
    return error_reply(501, "NotImplemented");
  });
  EXPECT_FALSE(repository.honours_preconditions());
  EXPECT_TRUE(repository.compare_and_swap("chain", bytes_of("one"), {}));
  const ObjectVersion first = fetch(*store, "chain").version;
  EXPECT_TRUE(repository.compare_and_swap("chain", bytes_of("two"), first));
  EXPECT_FALSE(repository.compare_and_swap("chain", bytes_of("bad"), first));
  EXPECT_EQ(text_in(*store, "chain"), "two");
}

TEST_F(Probe, AWrapperThatDeclaresNothingIsProbed) {
  struct Silent : HookedStore {
    using HookedStore::HookedStore;
    StoreCapabilities capabilities() const override { return {}; }
  };
  server.script({"PUT"}, {Fault::none, Fault::ignore_preconditions});
  EXPECT_FALSE(Repository(std::make_shared<Silent>(store)).honours_preconditions());
}

TEST_F(Probe, AServerThatRefusesEveryVersionIsForASingleWriter) {
  server.intercept([](const Request& request) -> std::optional<Reply> {
    if (request.header("if-match").empty()) return {};
    return error_reply(412, "PreconditionFailed");
  });
  ASSERT_TRUE(repository.swap_chain(bytes_of("one"), {}));
  EXPECT_TRUE(repository.swap_chain(bytes_of("two"), repository.get_chain().version));
  EXPECT_EQ(text_in(*store, "chain"), "two");
  EXPECT_FALSE(repository.honours_preconditions());
}

TEST_F(Probe, AStoreThatPassedIsNeverWrittenWithoutACondition) {
  ASSERT_TRUE(repository.honours_preconditions());
  ASSERT_TRUE(repository.swap_chain(bytes_of("one"), {}));
  const ObjectVersion first = repository.get_chain().version;
  for (const int status : {412, 501}) {
    server.intercept([status](const Request& request) -> std::optional<Reply> {
      if (!request.header("if-match").starts_with('"')) return {};
      return error_reply(status, "Refused");
    });
    if (status == 412) {
      EXPECT_FALSE(repository.swap_chain(bytes_of("two"), first));
    } else {
      EXPECT_ERROR(unavailable, "conditional", repository.swap_chain(bytes_of("two"), first));
    }
    EXPECT_EQ(text_in(*store, "chain"), "one");
  }
}

}  // namespace
}  // namespace pulsepack::test

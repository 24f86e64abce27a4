#include "servers/real_servers.h"
#include "store/store_helpers.h"

namespace pulsepack::test {
namespace {

class HttpStoreTest : public testing::Test {
 protected:
  HttpStoreTest() { server.objects().put("chain", bytes_of("text")); }

  std::string url_with_secrets() const { return "http://me:p%40ss@" + server.url().substr(7) + "/?sig=hush"; }

  FaultServer server{Service::http};
};

TEST_F(HttpStoreTest, IsReadOnly) {
  const auto store = server.open();
  EXPECT_ERROR(usage, "read-only", store->put("deltas/a", {}));
  EXPECT_ERROR(usage, "read-only", store->compare_and_swap("chain", {}, {}));
  EXPECT_ERROR(usage, "read-only", store->remove("chain"));
  EXPECT_ERROR(usage, "cannot be listed", keys_in(*store));
  EXPECT_TRUE(server.log().empty());
}

// Covers STO-12.
TEST_F(HttpStoreTest, PollsWithOneConditionalRequestPastCaches) {
  const auto store = server.open();
  const ObjectVersion known = fetch(*store, "chain").version;
  server.clear_log();
  EXPECT_EQ(fetch(*store, "chain", known).state, State::unchanged);
  ASSERT_EQ(server.log().size(), 1U);
  EXPECT_EQ(server.log()[0].status, 304);
  EXPECT_EQ(server.log()[0].header("cache-control"), "no-cache");
  fetch(*store, "deltas/a");
  EXPECT_EQ(server.log()[1].header("cache-control"), "");
}

TEST_F(HttpStoreTest, SendsABearerTokenButNoInjectedHeader) {
  const ScopedVariable token("PULSEPACK_TOKEN", "from-environment\n");
  const ScopedVariable hosts("PULSEPACK_TOKEN_HOSTS", "other.example, " + server.endpoint());
  fetch(*server.open(), "chain");
  fetch(*server.open({.bearer_token = "from-option"}), "chain");
  EXPECT_EQ(server.log().at(0).header("authorization"), "Bearer from-environment");
  EXPECT_EQ(server.log().at(1).header("authorization"), "Bearer from-option");
  EXPECT_ERROR(usage, "bearer token", server.open({.bearer_token = "a\r\nx-other: 1"}));
}

// Covers STO-18.
TEST_F(HttpStoreTest, TheEnvironmentsTokenIsNotSentInTheClearUnasked) {
  const ScopedVariable token("PULSEPACK_TOKEN", "hush");
  always_reply(server, {.status = 401});
  const std::string host = server.endpoint().substr(std::string_view("http://").size());
  for (const std::string& named : std::vector<std::string>{"", host, "https://" + host, "http://127.0.0.1"}) {
    const ScopedVariable hosts("PULSEPACK_TOKEN_HOSTS", named);
    EXPECT_ERROR(denied, "add " + server.endpoint() + " to PULSEPACK_TOKEN_HOSTS",
                 fetch(*server.open(), "chain"));
    EXPECT_EQ(server.log().back().header("authorization"), "") << named;
  }
  const ScopedVariable hosts("PULSEPACK_TOKEN_HOSTS", server.url());
  EXPECT_ERROR(usage, "without paths", server.open());
}

TEST(EnvironmentToken, GoesToAnyServerWithTlsUnlessItIsBoundToSome) {
  const ScopedVariable token("PULSEPACK_TOKEN", "hush");
  // Opening makes no request.
  const auto has_token = [](const std::string& url) {
    return open_store(url)->credentials_source() == "a bearer token";
  };
  EXPECT_TRUE(has_token("https://stranger.invalid/run"));
  const ScopedVariable hosts("PULSEPACK_TOKEN_HOSTS", "Lab.invalid,https://cdn.invalid:8443/");
  for (const char* url :
       {"https://lab.invalid/run", "https://lab.invalid:443/run", "https://cdn.invalid:8443/run"})
    EXPECT_TRUE(has_token(url)) << url;
  for (const char* url : {"https://stranger.invalid/run", "https://lab.invalid.invalid/run",
                          "https://cdn.invalid/run", "http://lab.invalid/run"})
    EXPECT_FALSE(has_token(url)) << url;
}

// Covers STO-18.
TEST_F(HttpStoreTest, CredentialsFollowARedirectOnlyToTheSameServer) {
  const auto store = open_store(url_with_secrets());
  server.script({}, {Fault::redirect});
  EXPECT_EQ(text_in(*store, "chain"), "text");
  EXPECT_EQ(server.log().at(1).header("authorization"), "Basic bWU6cEBzcw==");
  EXPECT_EQ(server.log().at(1).query, "sig=hush");

  FaultServer other(Service::http);
  other.objects().put("chain", bytes_of("moved"));
  server.intercept([&](const Request& request) {
    return Reply{
        302, {{"location", other.endpoint() + request.path + "?own=a%2Fb&" + request.query}}, "see there"};
  });
  EXPECT_EQ(text_of(read_range(*store, "chain", {1, 3})), "ove");
  EXPECT_EQ(other.log().at(0).header("authorization"), "");
  EXPECT_EQ(other.log().at(0).query, "own=a%2Fb");
}

TEST_F(HttpStoreTest, RefusesEndlessAndForeignRedirects) {
  server.script({}, std::vector(11, Fault::redirect));
  EXPECT_ERROR(unavailable, "more than 10", fetch(*server.open(), "chain"));
  const TempDir folder;
  write_text(folder / "chain", "local");
  always_reply(server, {302, {{"location", "file://" + (folder / "chain").string()}}});
  EXPECT_ERROR(unavailable, "other than an http(s) URL", fetch(*server.open(), "chain"));
}

// Covers STO-18.
TEST_F(HttpStoreTest, MessagesHoldNoCredentials) {
  const auto store = open_store(url_with_secrets(), {}, without_waiting());
  EXPECT_EQ(store->location(), server.url());
  const auto is_discreet = testing::Not(testing::ContainsRegex("hush|p%40ss|p@ss"));
  for (const int status : {400, 401, 403, 404, 500}) {
    always_reply(server, {.status = status, .body = "sig=hush"});
    const Error error = error_from([&] { read_range(*store, "chain", {0, 1}); });
    EXPECT_EQ(error.error_class() == ErrorClass::denied, status == 401 || status == 403);
    EXPECT_THAT(error.what(), is_discreet);
  }
  for (const std::string url :
       {"http://me:hush/x@127.0.0.1/", "s3://me:hush@bucket", "s3://me:hush/x@bucket", "s3://bucket?hush",
        "s3://bucket?endpoint=http://me:hush@127.0.0.1", "ftp://me:hush@x"}) {
    EXPECT_THAT(error_from([&] { open_store(url); }).what(), is_discreet);
  }
}

// Covers STO-17.
TEST(Nginx, TlsIsVerifiedAndNeverGivenUp) {
  REQUIRE_NGINX();
  const NginxSite site;
  write_text(site.directory() / "chain", "text");
  const NetworkOptions trusting{.ca_bundle = NginxSite::ca_bundle()};
  const auto redirecting = [](std::string url, const std::string& step) {
    return url.insert(url.rfind('/'), step);
  };

  EXPECT_ERROR(unavailable, "certificate", fetch(*open_store(site.https_url()), "chain"));
  EXPECT_ERROR(usage, "CA bundle",
               fetch(*open_store(site.https_url(), {.ca_bundle = site.directory() / "chain"}), "chain"));
  std::string other_name = site.https_url();
  other_name.replace(other_name.find("127.0.0.1"), 9, "127.0.0.2");
  EXPECT_ERROR(unavailable, "certificate", fetch(*open_store(other_name, trusting), "chain"));

  EXPECT_EQ(text_in(*open_store(redirecting(site.http_url(), "/to-https"), trusting), "chain"), "text");
  EXPECT_ERROR(unavailable, "plain http",
               fetch(*open_store(redirecting(site.https_url(), "/to-http"), trusting), "chain"));
  EXPECT_THAT(site.access_log(), testing::Contains(testing::MatchesRegex("HTTP/2.0 GET .* 200")));
}

// Covers STO-12.
TEST(Nginx, AnETagOfTimeAndSizeCannotHideAChangeForLong) {
  REQUIRE_NGINX();
  const NginxSite site;
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  const auto write_backdated = [&](std::string_view text) {
    write_text(site.directory() / "chain", text);
    fs::last_write_time(site.directory() / "chain", long_ago);
  };
  write_backdated("one");
  const auto store = open_store(site.http_url());
  const ObjectVersion known = fetch(*store, "chain").version;
  write_backdated("two");
  for (int poll = 0; poll < 20; ++poll) ASSERT_EQ(fetch(*store, "chain", known).state, State::unchanged);
  EXPECT_EQ(text_of(fetch(*store, "chain", known).bytes), "two");
}

}  // namespace
}  // namespace pulsepack::test

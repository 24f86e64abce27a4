#include "store/credential_sources.h"
#include "store/store_helpers.h"
namespace pulsepack::test {
namespace {

constexpr std::string_view kKeyLines = "aws_access_key_id = testkey\naws_secret_access_key = testsecret123\n";

class CredentialSources : public testing::Test {
 protected:
  void configure(const std::string& text) const { write_text(folder / "config", text); }
  void write_something(const std::string& options = "") const {
    open_store(server.url() + options)->put("deltas/a", {});
  }

  void issue_by_process(const std::string& token) {
    server.set_quirks({.session_token = token});
    write_text(
        folder / "my keys.json",
        R"({"Version": 1, "AccessKeyId": "testkey", "SecretAccessKey": "testsecret123", "SessionToken": ")" +
            token + R"(", "Expiration": "2999-01-01T00:00:00Z"})");
  }

  FaultServer server{Service::s3};
  TempDir folder;
  ScopedVariable access_key{"AWS_ACCESS_KEY_ID", std::nullopt};
  ScopedVariable secret_key{"AWS_SECRET_ACCESS_KEY", std::nullopt};
  ScopedVariable config_file{"AWS_CONFIG_FILE", folder / "config"};
  ScopedVariable credentials_file{"AWS_SHARED_CREDENTIALS_FILE", folder / "credentials"};
  // Whatever a test gets wrong, its requests stay here.
  ScopedVariable fallback_endpoint{"AWS_ENDPOINT_URL", server.endpoint()};
};

TEST_F(CredentialSources, WithoutAnyTheRequestIsAnonymous) {
  server.set_quirks({.allows_anonymous_reads = true});
  server.objects().put("chain", bytes_of("public"));
  EXPECT_EQ(text_in(*server.open(), "chain"), "public");
  EXPECT_ERROR(denied, "anonymous", write_something());
  const ScopedVariable half("AWS_ACCESS_KEY_ID", kAccessKey);
  EXPECT_ERROR(usage, "only one of", write_something());
}

TEST_F(CredentialSources, AProfileInTheUrlBeatsTheEnvironment) {
  FaultServer other(Service::s3);
  other.set_quirks({.region = "auto"});
  const ScopedVariable access("AWS_ACCESS_KEY_ID", "another");
  const ScopedVariable secret("AWS_SECRET_ACCESS_KEY", "another");
  write_text(folder / "credentials", "[r2]\n" + std::string(kKeyLines));
  configure("[profile r2]\nregion = auto\nservices = mine\n[services mine]\ns3 =\n  endpoint_url = " +
            other.endpoint());
  open_store("s3://bucket/run?profile=r2")->put("deltas/a", {});
  EXPECT_EQ(other.log().size(), 1U);
  const ScopedVariable profile("AWS_PROFILE", "r2");
  EXPECT_ERROR(denied, "InvalidAccessKeyId", write_something());
  EXPECT_ERROR(usage, "no profile 'r3'", write_something("&profile=r3"));
}

TEST_F(CredentialSources, FilesAreReadAsPeopleSaveThem) {
  const std::string text =
      "# note\r\n[profile  \"my lab\" ] ; note\r\ns3 =\r\n\tregion = nested\r\n\r\nRegion: eu-west-1 # "
      "note\r\n"
      "aws_secret_access_key = 'a#b=' \r";
  std::string utf16 = "\xFF\xFE";
  for (const char c : text) utf16 += {c, '\0'};
  for (const std::string& saved : {text, "\xEF\xBB\xBF" + text, utf16}) {
    configure(saved);
    const AwsProfile profile = AwsProfile::load("my lab");
    EXPECT_EQ(profile["region"], "eu-west-1");
    EXPECT_EQ(profile["s3.region"], "nested");
    EXPECT_EQ(profile["aws_secret_access_key"], "a#b=");
  }
  configure("[default]\r\n\r\nhush\r\n");
  EXPECT_THAT(error_from([] { AwsProfile::load(""); }).what(),
              testing::AllOf(testing::HasSubstr("line 3"), testing::Not(testing::HasSubstr("hush"))));
}

TEST_F(CredentialSources, AProcessIsAskedAgainWhenItsKeysAreRefused) {
  configure("[default]\ncredential_process = cat '" + (folder / "my keys.json").string() + "'\n");
  const auto store = server.open();
  for (const std::string token : {"first", "second"}) {
    issue_by_process(token);
    store->put("deltas/a", {});
    EXPECT_EQ(server.log().back().header("x-amz-security-token"), token);
  }
  server.set_quirks({.session_token = "third"});
  EXPECT_ERROR(denied, "expired", store->put("deltas/a", {}));
  issue_by_process("a\\r\\nx-other: 1");
  EXPECT_ERROR(usage, "control character", write_something());
}

TEST_F(CredentialSources, ExplainsASourceThatCannotServe) {
  for (const auto& [command, cause] :
       std::map<std::string, std::string>{{"exit 3", "status 3"},
                                          {"echo hush", "JSON"},
                                          {"exec yes hush", "more than"},
                                          {R"(echo '{"Version": 1}')", "AccessKeyId"}}) {
    configure("[default]\ncredential_process = " + command);
    EXPECT_THAT(error_from([&] { write_something(); }).what(),
                testing::AllOf(testing::HasSubstr(cause), testing::Not(testing::HasSubstr("hush"))));
  }
  configure("[default]\nsso_session = work");
  EXPECT_ERROR(unsupported, "export-credentials", write_something());
  EXPECT_TRUE(server.log().empty());
}

TEST_F(CredentialSources, AWebIdentityIsExchangedForKeys) {
  FaultServer sts(Service::http);
  sts.intercept([](const Request& request) {
    if (request.body.find("RoleArn=arn%3Arole&") == std::string::npos ||
        !request.body.ends_with("WebIdentityToken=j.w%2Bt")) {
      return error_reply(400, "InvalidIdentityToken");
    }
    return Reply{
        .body =
            "<Response><Result><Credentials><AccessKeyId>testkey</AccessKeyId><SecretAccessKey>testsecret123"
            "</SecretAccessKey><SessionToken>s</SessionToken><Expiration>2999-01-01T00:00:00.5Z</Expiration>"
            "</Credentials></Result></Response>"};
  });
  server.set_quirks({.session_token = "s"});
  const ScopedVariable endpoint("AWS_ENDPOINT_URL_STS", sts.endpoint());
  write_text(folder / "token", "j.w+t\r\n");
  configure("[profile pod]\nrole_arn = arn:role\nweb_identity_token_file = " + (folder / "token").string());
  write_something("&profile=pod");

  const ScopedVariable token_file("AWS_WEB_IDENTITY_TOKEN_FILE", folder / "token");
  const ScopedVariable role("AWS_ROLE_ARN", "arn:role");
  const auto store = server.open();
  store->put("deltas/a", {});
  store->put("deltas/b", {});
  EXPECT_EQ(sts.log({"POST"}).size(), 2U);
  write_text(folder / "token", "stale");
  EXPECT_ERROR(denied, "InvalidIdentityToken", write_something());
}

TEST(CredentialCache, RenewsBeforeExpiryAndOutlastsAShortOutage) {
  const auto at = [](int seconds) { return WallTime(std::chrono::seconds(seconds)); };
  int issued = 0;
  CredentialCache cache([&] {
    if (issued == 2) throw Error(ErrorClass::unavailable, "outage");
    ++issued;
    return Credentials{.access_key = std::to_string(issued), .expiry = at(3600 * issued)};
  });
  EXPECT_EQ(cache.current(at(0)).access_key, "1");
  EXPECT_EQ(cache.current(at(3299)).access_key, "1");
  EXPECT_EQ(cache.current(at(3300)).access_key, "2");
  EXPECT_EQ(cache.current(at(7000)).access_key, "2");
  EXPECT_ERROR(unavailable, "outage", cache.current(at(7200)));
}

TEST(Timestamps, TakeFractionsAndOffsets) {
  const WallTime expected(std::chrono::seconds(86'400));
  for (const std::string text :
       {"1970-01-02T00:00:00Z", "1970-01-02T02:30:00.25+02:30", "1970-01-01T23:00:00-0100"}) {
    EXPECT_EQ(parse_timestamp(text), expected) << text;
  }
  EXPECT_EQ(parse_timestamp("tomorrow"), std::nullopt);
}

}  // namespace
}  // namespace pulsepack::test

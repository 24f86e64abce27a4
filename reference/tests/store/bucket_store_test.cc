#include "servers/real_servers.h"
#include "store/bucket_address.h"
#include "store/store_helpers.h"

namespace pulsepack::test {
namespace {

class Bucket : public testing::Test {
 protected:
  FaultServer server{Service::s3};
  std::shared_ptr<Store> store = server.open();
};

// Covers STO-16.
TEST_F(Bucket, TellsCachesWhatChanges) {
  EXPECT_TRUE(server.log().empty());
  store->put("deltas/a", {});
  store->compare_and_swap("chain", {}, {});
  EXPECT_THAT(server.log().at(0).header("cache-control"), testing::HasSubstr("immutable"));
  EXPECT_EQ(server.log().at(1).header("cache-control"), "no-cache");
}

// Covers STO-14.
TEST_F(Bucket, ARefusalMayFollowAWriteThatLanded) {
  server.script({"PUT"}, {Fault::conflict, Fault::error_under_200, Fault::lost_reply});
  EXPECT_FALSE(store->compare_and_swap("chain", bytes_of("mine"), {}));
  EXPECT_EQ(server.log().back().status, 412);
  EXPECT_EQ(text_in(*store, "chain"), "mine");
}

TEST_F(Bucket, MovesToTheRightRegionOnce) {
  server.set_quirks({.region = "eu-north-1"});
  store->put("deltas/a", {});
  EXPECT_EQ(store->size_of("deltas/a"), 0U);
  EXPECT_EQ(server.log().size(), 3U);
}

// Covers STO-18.
TEST_F(Bucket, SendsNoWriteToTheHostOfARedirect) {
  const FaultServer other(Service::s3);
  always_reply(server, {307, {{"location", other.endpoint()}, {"x-amz-bucket-region", "x.test/"}}});
  EXPECT_ERROR(unavailable, "HTTP 307", store->put("deltas/a", {}));
  EXPECT_EQ(server.log().size(), 1U);
  EXPECT_TRUE(other.log().empty());
}

// Covers STO-8.
TEST_F(Bucket, ExplainsRefusals) {
  server.set_quirks({.forbids_listing = true});
  EXPECT_ERROR(denied, "s3:ListBucket", fetch(*store, "chain"));
  EXPECT_ERROR(denied, "s3:ListBucket", store->size_of("chain"));
  EXPECT_ERROR(not_found, "does not exist",
               fetch(*open_store("s3://other?endpoint=" + server.endpoint()), "chain"));
  always_reply(server, error_reply(403, "RequestTimeTooSkewed"));
  EXPECT_ERROR(denied, "clock", store->put("deltas/a", {}));
  always_reply(
      server,
      {400,
       {},
       "<Error><Code>InvalidToken</Code><Message>Not testsecret123</Message><Token>hush</Token></Error>"});
  EXPECT_THAT(error_from([&] { store->remove("chain"); }).what(),
              testing::AllOf(testing::HasSubstr("\"Not ...\""), testing::Not(testing::HasSubstr("hush"))));
}

TEST_F(Bucket, RefusesAListingThatIsBrokenOrEndless) {
  for (const std::string body :
       {"<html></html>", "<ListBucketResult>",
        "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
        "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>a</NextContinuationToken>"
        "</ListBucketResult>"}) {
    always_reply(server, {.body = body});
    EXPECT_ERROR(unavailable, "listing", keys_in(*store));
  }
}

TEST(Gcs, NoticesANewGenerationOfTheSameBytes) {
  FaultServer server(Service::gcs);
  const auto store = server.open();
  store->put("chain", bytes_of("same"));
  const ObjectVersion first = fetch(*store, "chain").version;
  store->put("chain", bytes_of("same"));
  EXPECT_TRUE(store->compare_and_swap("chain", bytes_of("next"), fetch(*store, "chain", first).version));
}

TEST(Minio, AcceptsSignaturesOverAwkwardNamesAndRefusesAWrongSecret) {
  REQUIRE_MINIO();
  std::string url = fresh_minio_url();
  const auto parent = open_store(url);
  url.insert(url.find('?'), "/Läufe 1+1=2 & 100%41~/");
  const auto store = open_store(url + "&region=auto");
  store->put("deltas/a", bytes_of("text"));
  EXPECT_EQ(text_in(*store, "deltas/a"), "text");
  EXPECT_THAT(keys_in(*store), testing::ElementsAre("deltas/a"));
  EXPECT_TRUE(keys_in(*parent).empty());

  const ScopedVariable secret("AWS_SECRET_ACCESS_KEY", "wrong");
  EXPECT_ERROR(denied, "SignatureDoesNotMatch", open_store(url)->put("deltas/b", random_bytes(5 * kMiB, 1)));
  EXPECT_ERROR(denied, "anonymous", fetch(*open_store(url + "&anonymous=true"), "chain"));
}

// Builds URLs only: nothing is contacted.
TEST(BucketAddress, BuildsTheProvidersUrls) {
  isolate_environment();
  const auto chain_url = [](const std::string& location) {
    const BucketAddress address = BucketAddress::resolve(Url::parse(location).value());
    return address.url_of("chain", address.region).public_text();
  };
  EXPECT_EQ(chain_url("s3://b/a/run/"), "https://b.s3.us-east-1.amazonaws.com/a/run/chain");
  EXPECT_EQ(chain_url("s3://b.c?region=eu-west-1"), "https://s3.eu-west-1.amazonaws.com/b.c/chain");
  EXPECT_EQ(chain_url("S3://b?region=cn-north-1"), "https://b.s3.cn-north-1.amazonaws.com.cn/chain");
  EXPECT_EQ(chain_url("s3://b?endpoint=host.test:9000/s3/"), "https://host.test:9000/s3/b/chain");
  EXPECT_EQ(chain_url("s3://b?endpoint=http%3A%2F%2Fhost.test&addressing=virtual"),
            "http://b.host.test/chain");
  const ScopedVariable endpoint("AWS_ENDPOINT_URL", "http://[::1]:9000");
  EXPECT_EQ(chain_url("s3://b"), "http://[::1]:9000/b/chain");
  EXPECT_EQ(chain_url("gs://b/my run"), "https://storage.googleapis.com/b/my%20run/chain");
  for (const std::string location :
       {"s3://", "s3://b/../x", "s3://b?endpoint=", "s3://b?regoin=x", "s3://b?region=a.b",
        "s3://b?endpoint=ftp://x", "s3://b?addressing=x", "s3://b?anonymous=x"}) {
    EXPECT_ERROR(usage, "", chain_url(location)) << location;
  }
}

}  // namespace
}  // namespace pulsepack::test

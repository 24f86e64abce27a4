#include "store/store_helpers.h"

namespace pulsepack::test {
namespace {

const WriteSettings kRemembered{
    {"sse", "aws:kms"}, {"sse_kms_key_id", "alias/k"}, {"storage_class", "STANDARD_IA"}};

// The headers of a pack's write that say how to keep it.
std::string kept_as(Service service, const std::string& options, const WriteSettings& remembered) {
  const FaultServer server(service);
  const auto store = open_store(server.url() + options);
  store->adopt_write_settings(remembered);
  store->put("deltas/a", {});
  std::string values;
  for (const char* name : {"x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id",
                           "x-amz-storage-class", "x-goog-encryption-kms-key-name", "x-goog-storage-class"}) {
    if (const std::string value = server.log().back().header(name); !value.empty()) values += value + ";";
  }
  return values;
}

TEST(RememberedSettings, TheUrlBeatsThem) {
  EXPECT_EQ(kept_as(Service::s3, "", kRemembered), "aws:kms;alias/k;STANDARD_IA;");
  EXPECT_EQ(kept_as(Service::s3, "&sse=aws:kms:dsse", kRemembered), "aws:kms:dsse;alias/k;STANDARD_IA;");
  EXPECT_EQ(kept_as(Service::s3, "&sse=AES256&storage_class=none", kRemembered), "AES256;");
  EXPECT_EQ(kept_as(Service::s3, "&sse=none", kRemembered), "STANDARD_IA;");
  EXPECT_EQ(kept_as(Service::s3, "&sse_kms_key_id=none", kRemembered), "aws:kms;STANDARD_IA;");
  EXPECT_EQ(kept_as(Service::s3, "&sse_kms_key_id=j", {{"sse", "AES256"}}), "aws:kms;j;");
}

TEST(RememberedSettings, EachProviderHasItsOwn) {
  const FaultServer gcs(Service::gcs);
  const WriteSettings googles =
      open_store(gcs.url() + "&sse_kms_key_id=p/k&storage_class=NEARLINE")->write_settings();
  EXPECT_EQ(kept_as(Service::gcs, "", googles), "p/k;NEARLINE;");
  EXPECT_EQ(kept_as(Service::s3, "", googles), "");
  EXPECT_EQ(kept_as(Service::gcs, "", kRemembered), "");
}

TEST(RememberedSettings, OnlyWhatTheUrlGivesIsReported) {
  const FaultServer server(Service::s3);
  const auto store = open_store(server.url() + "&sse=none&requester_pays=true");
  store->adopt_write_settings(kRemembered);
  EXPECT_EQ(store->write_settings(), (WriteSettings{{"sse", ""}, {"sse_kms_key_id", ""}}));
}

TEST(RememberedSettings, AreCheckedAndChooseNothingElse) {
  EXPECT_EQ(kept_as(Service::s3, "", {{"anonymous", "true"}, {"addressing", "nonsense"}}), "");
  const WriteSettings bad{{"storage_class", "A\r\nx-other: 1"}};
  EXPECT_ERROR(usage, "remembers", kept_as(Service::s3, "", bad));
  EXPECT_EQ(kept_as(Service::s3, "&storage_class=none", bad), "");
}

TEST(RememberedSettings, ABucketThatRefusesThemGetsAdvice) {
  FaultServer server(Service::s3);
  always_reply(server, error_reply(400, "InvalidStorageClass"));
  const auto store = server.open();
  store->adopt_write_settings(kRemembered);
  EXPECT_ERROR(unavailable, "or none", store->put("deltas/a", {}));
}

}  // namespace
}  // namespace pulsepack::test

// Runs the shared suite against the stores that are built in.
#include "servers/real_servers.h"
#include "store/shared_suite.h"
#include "store/store_helpers.h"

namespace pulsepack::test {
namespace {

struct Surroundings {
  TempDir folder;
  std::optional<ScopedVariable> ca_bundle;
  std::optional<NginxSite> site;
  std::optional<FaultServer> server;
};

INSTANTIATE_TEST_SUITE_P(, StoreReading,
                         testing::Values("memory", "directory", "minio", "minio_tls", "fake_s3", "fake_gcs",
                                         "fake_http", "nginx", "nginx_tls"),
                         kNamedByKind);
INSTANTIATE_TEST_SUITE_P(, StoreWriting,
                         testing::Values("memory", "directory", "minio", "minio_tls", "fake_s3", "fake_gcs"),
                         kNamedByKind);

}  // namespace

void StoreReading::SetUp() {
  const auto around = std::make_shared<Surroundings>();
  surroundings = around;
  auto& [folder, ca_bundle, site, server] = *around;
  const std::string& kind = GetParam();
  std::string location;
  if (kind == "memory") {
    store = std::make_shared<MemoryStore>();
  } else if (kind.starts_with("nginx")) {
    REQUIRE_NGINX();
    site.emplace();
    writer = open_store(site->directory());
    store = open_store(kind == "nginx" ? site->http_url() : site->https_url(),
                       {.ca_bundle = NginxSite::ca_bundle()});
  } else if (kind == "fake_http") {
    auto objects = std::make_shared<MemoryStore>();
    writer = objects;
    server.emplace(Service::http, objects).set_quirks({.ignores_range = true, .gives_etags = false});
    store = server->open();
  } else if (kind == "minio_tls") {
    REQUIRE_MINIO();
    REQUIRE_NGINX();
    ca_bundle.emplace("AWS_CA_BUNDLE", NginxSite::ca_bundle());
    location = fresh_minio_tls_url();
  } else if (kind == "minio") {
    REQUIRE_MINIO();
    location = fresh_minio_url();
  } else if (kind == "directory") {
    location = folder / "new/store";
  } else {
    location = server.emplace(kind == "fake_s3" ? Service::s3 : Service::gcs).url();
  }
  if (!store) {
    open_again = [location] { return open_store(location); };
    store = open_again();
  }
  if (!writer) writer = store;
}

}  // namespace pulsepack::test

#include "servers/real_servers.h"

#include <fstream>
#include <iostream>

#include "base/runtime.h"
#include "servers/environment.h"
#include "store/settings.h"

namespace pulsepack::test {
namespace {

std::string unique_name() {
  std::array<std::uint8_t, 8> noise{};
  fill_random({}, noise);
  return to_hex(noise);
}

// An empty endpoint must never fall back to a provider's own.
std::string required_variable(const std::string& name) {
  isolate_environment();
  std::string value = environment(name);
  if (value.empty())
    throw std::logic_error(name + " is not set: start the test with REQUIRE_MINIO or REQUIRE_NGINX");
  return value;
}

std::string fresh_bucket_url(const std::string& endpoint_variable) {
  return "s3://pulsepack-test/" + unique_name() + "?endpoint=" + required_variable(endpoint_variable);
}

void skip_for_lack_of(const std::string& server) {
  const std::string message = server + " is not running; run the tests through tools/with-servers";
  if (environment("CI") == "true") FAIL() << message;
  std::cerr << "*** NOT TESTED: " << message << " ***\n";
  GTEST_SKIP() << message;
}

}  // namespace

bool is_running_or_skip(RealServer server) {
  const bool is_minio = server == RealServer::minio;
  if (!environment(is_minio ? "PULSEPACK_TEST_MINIO" : "PULSEPACK_TEST_NGINX_HTTP").empty()) return true;
  skip_for_lack_of(is_minio ? "MinIO" : "nginx");
  return false;
}

std::string fresh_minio_url() { return fresh_bucket_url("PULSEPACK_TEST_MINIO"); }

std::string fresh_minio_tls_url() { return fresh_bucket_url("PULSEPACK_TEST_NGINX_HTTPS"); }

NginxSite::NginxSite()
    : directory_(fs::path(required_variable("PULSEPACK_TEST_NGINX_ROOT")) / unique_name()) {
  fs::create_directory(directory_);
}

std::string NginxSite::http_url() const {
  return required_variable("PULSEPACK_TEST_NGINX_HTTP") + "/" + directory_.filename().string();
}

std::string NginxSite::https_url() const {
  return required_variable("PULSEPACK_TEST_NGINX_HTTPS") + "/" + directory_.filename().string();
}

std::string NginxSite::ca_bundle() { return required_variable("PULSEPACK_TEST_CA_BUNDLE"); }

std::vector<std::string> NginxSite::access_log() const {
  std::ifstream log(required_variable("PULSEPACK_TEST_NGINX_LOG"));
  std::vector<std::string> lines;
  for (std::string line; std::getline(log, line);) {
    if (line.find(directory_.filename().string()) != std::string::npos) lines.push_back(line);
  }
  return lines;
}

}  // namespace pulsepack::test

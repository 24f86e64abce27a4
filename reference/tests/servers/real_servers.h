// The MinIO and nginx that tools/with-servers starts.
#pragma once

#include "pulsepack/store.h"
#include "support/helpers.h"

namespace pulsepack::test {

enum class RealServer { minio, nginx };

// If the server is not running, this marks the current test as skipped, loudly, or as failed when CI=true.
bool is_running_or_skip(RealServer server);

// The location of an empty store. The keys for it are in the environment, for child processes too.
std::string fresh_minio_url();
// The same, through nginx with TLS and HTTP/2. It needs both servers, and NginxSite::ca_bundle().
std::string fresh_minio_tls_url();

// An empty directory that nginx serves.
class NginxSite {
 public:
  NginxSite();
  NginxSite(const NginxSite&) = delete;
  ~NginxSite() { discard(directory_); }

  const fs::path& directory() const { return directory_; }
  std::string http_url() const;
  // Offers HTTP/2, and needs ca_bundle(). It also answers at 127.0.0.2, which its certificate does not name.
  std::string https_url() const;
  static std::string ca_bundle();

  // One line for each request under this site: protocol, method, path and status.
  std::vector<std::string> access_log() const;

 private:
  fs::path directory_;
};

}  // namespace pulsepack::test

#define REQUIRE_MINIO() \
  if (!::pulsepack::test::is_running_or_skip(::pulsepack::test::RealServer::minio)) return
#define REQUIRE_NGINX() \
  if (!::pulsepack::test::is_running_or_skip(::pulsepack::test::RealServer::nginx)) return

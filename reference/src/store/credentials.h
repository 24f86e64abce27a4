// Finding the keys for a bucket, and renewing them.
#pragma once

#include <chrono>
#include <mutex>

#include "base/process.h"
#include "store/bucket_address.h"
#include "store/fetcher.h"

namespace pulsepack {

using WallTime = std::chrono::sys_seconds;

inline WallTime wall_time() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

struct Credentials {
  std::string access_key;
  std::string secret_key;
  std::string session_token;
  std::optional<WallTime> expiry;
  std::string bearer_token;   // for GCS, in place of the keys
  std::string quota_project;  // who pays for requests with that token, if the credentials say
  std::string source = "none: requests are anonymous";

  bool is_anonymous() const { return access_key.empty() && bearer_token.empty(); }
  bool operator==(const Credentials&) const = default;
};

std::optional<Credentials> with_source(std::optional<Credentials> found, const std::string& source);

// Asks the providers of docs/reference/stores.md in their order.
Credentials find_credentials(const BucketAddress& address, Fetcher& fetcher);

// Looks credentials up when they are first needed, and again before they expire. Thread-safe.
class CredentialCache {
 public:
  explicit CredentialCache(std::function<Credentials()> find) : find_(std::move(find)) {}

  Credentials current(WallTime now);
  // Looks again because a server refused these. True if there are others now.
  bool replace(const Credentials& refused, WallTime now);

 private:
  void renew(WallTime now);

  std::function<Credentials()> find_;
  PerProcess<std::mutex> mutex_;
  Credentials current_;
  WallTime renew_at_ = WallTime::min();
};

}  // namespace pulsepack

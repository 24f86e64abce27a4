#include "store/credentials.h"

#include <algorithm>

#include "base/fail.h"
#include "store/credential_sources.h"
namespace pulsepack {

std::optional<Credentials> with_source(std::optional<Credentials> found, const std::string& source) {
  if (found) found->source = source;
  return found;
}

Credentials find_credentials(const BucketAddress& address, Fetcher& fetcher) {
  if (address.anonymous) return {};
  if (address.provider == Provider::s3 || !address.profile.empty())
    return find_aws_credentials(address, fetcher);
  std::optional<Credentials> found = environment_keys("GS");
  if (!found)
    found = with_source(named_google_credentials(fetcher), "the file in GOOGLE_APPLICATION_CREDENTIALS");
  if (!found) found = with_source(gcloud_credentials(fetcher), "gcloud's application default credentials");
  if (!found) found = with_source(compute_engine_credentials(fetcher), "the Compute Engine metadata server");
  return found.value_or(Credentials{});
}

void CredentialCache::renew(WallTime now) {
  constexpr std::chrono::seconds kMargin{300};
  Credentials found = find_();
  if (found.is_anonymous() && !current_.is_anonymous())
    fail(ErrorClass::unavailable, "{} no longer gives credentials", current_.source);
  current_ = std::move(found);
  renew_at_ =
      current_.expiry ? *current_.expiry - std::min(kMargin, (*current_.expiry - now) / 2) : WallTime::max();
}

Credentials CredentialCache::current(WallTime now) {
  const std::scoped_lock lock(*mutex_);
  try {
    if (now >= renew_at_) renew(now);
  } catch (const Error& error) {
    // An outage of the source need not stop requests while the old keys last.
    if (error.error_class() == ErrorClass::cancelled || !current_.expiry || now >= *current_.expiry) throw;
    renew_at_ = now + (*current_.expiry - now) / 2;
  }
  return current_;
}

bool CredentialCache::replace(const Credentials& refused, WallTime now) {
  const std::scoped_lock lock(*mutex_);
  if (current_ == refused) renew(now);
  return current_ != refused;
}

}  // namespace pulsepack

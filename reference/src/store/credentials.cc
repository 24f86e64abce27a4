#include "store/credentials.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "store/aws_profile.h"
#include "store/settings.h"
#include "store/temporary_credentials.h"

namespace pulsepack {
namespace {

// Empty if neither key is set.
std::optional<Credentials> key_pair(const std::function<std::string(const std::string&)>& look_up,
                                    const std::string& access_name, const std::string& secret_name,
                                    std::string session_token) {
  Credentials keys{look_up(access_name), look_up(secret_name), std::move(session_token)};
  if (keys.access_key.empty() != keys.secret_key.empty()) {
    fail(ErrorClass::usage, "only one of {} and {} is set; set both or neither", access_name, secret_name);
  }
  if (keys.access_key.empty()) return std::nullopt;
  return keys;
}

Credentials credentials_of(const AwsProfile& profile, const BucketAddress& address, Fetcher& fetcher) {
  const std::string role = profile["role_arn"];
  if (const std::string token_file = profile["web_identity_token_file"]; !token_file.empty()) {
    return assume_web_identity({token_file, role, profile["role_session_name"]},
                               sts_endpoint(profile, address.region), fetcher);
  }
  if (role.empty()) {
    const auto setting = [&](const std::string& name) { return profile[name]; };
    if (auto keys =
            key_pair(setting, "aws_access_key_id", "aws_secret_access_key", profile["aws_session_token"])) {
      return *keys;
    }
    if (const std::string command = profile["credential_process"]; !command.empty()) {
      return run_credential_process(command, profile.name(), fetcher.runtime());
    }
    if (profile["sso_session"].empty() && profile["sso_start_url"].empty()) return {};
  }
  fail(ErrorClass::unsupported,
       "the profile {} uses single sign-on or a chained role; use a profile whose credential_process runs "
       "`aws configure export-credentials --profile NAME`, or add ?anonymous=true for a public bucket",
       quote(profile.name()));
}

}  // namespace

Credentials find_credentials(const BucketAddress& address, Fetcher& fetcher) {
  if (address.anonymous) return {};
  if (!address.profile.empty()) return credentials_of(AwsProfile::load(address.profile), address, fetcher);
  if (address.provider == Provider::gcs) {
    return key_pair(environment, "GS_ACCESS_KEY_ID", "GS_SECRET_ACCESS_KEY", "").value_or(Credentials{});
  }
  if (auto keys = key_pair(environment, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                           environment("AWS_SESSION_TOKEN"))) {
    return *keys;
  }
  const AwsProfile profile = AwsProfile::load("");
  if (const std::string token_file = environment("AWS_WEB_IDENTITY_TOKEN_FILE"); !token_file.empty()) {
    return assume_web_identity(
        {token_file, environment("AWS_ROLE_ARN"), environment("AWS_ROLE_SESSION_NAME")},
        sts_endpoint(profile, address.region), fetcher);
  }
  return credentials_of(profile, address, fetcher);
}

void CredentialCache::renew(WallTime now) {
  constexpr std::chrono::seconds kMargin{300};
  held_ = find_();
  renew_at_ = held_.expiry ? *held_.expiry - std::min(kMargin, (*held_.expiry - now) / 2) : WallTime::max();
}

Credentials CredentialCache::current(WallTime now) {
  const std::scoped_lock lock(mutex_);
  try {
    if (now >= renew_at_) renew(now);
  } catch (const Error& error) {
    // An outage of the source need not stop requests while the old keys last.
    if (error.error_class() == ErrorClass::cancelled || !held_.expiry || now >= *held_.expiry) throw;
    renew_at_ = now + (*held_.expiry - now) / 2;
  }
  return held_;
}

bool CredentialCache::replace(const Credentials& refused, WallTime now) {
  const std::scoped_lock lock(mutex_);
  if (held_ == refused) renew(now);
  return held_ != refused;
}

}  // namespace pulsepack

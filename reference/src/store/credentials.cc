#include "store/credentials.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "store/aws_profile.h"
#include "store/google_credentials.h"
#include "store/machine_credentials.h"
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

struct Provision {
  std::string source;
  // Empty if this provider is not set up.
  std::function<std::optional<Credentials>()> find;
};

Credentials first_of(std::initializer_list<Provision> providers) {
  for (const Provision& provider : providers) {
    if (std::optional<Credentials> found = provider.find()) {
      found->source = provider.source;
      return *found;
    }
  }
  return {};
}

std::optional<Credentials> environment_keys() {
  return key_pair(environment, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                  environment("AWS_SESSION_TOKEN"));
}

std::optional<Credentials> own_keys_of(const AwsProfile& profile) {
  const auto setting = [&](const std::string& name) { return profile[name]; };
  return key_pair(setting, "aws_access_key_id", "aws_secret_access_key", profile["aws_session_token"]);
}

// Follows the chain of roles that a profile may start.
class ProfileResolver {
 public:
  ProfileResolver(const BucketAddress& address, Fetcher& fetcher) : address_(address), fetcher_(fetcher) {}

  std::optional<Credentials> resolve(const AwsProfile& profile) {
    constexpr std::size_t kLongestChain = 16;
    // As in the SDKs, a source profile's keys come before its role, so a profile can be its own source.
    if (!visited_.empty() || profile["role_arn"].empty()) {
      if (auto keys = own_keys_of(profile); keys && profile["web_identity_token_file"].empty()) return keys;
    }
    if (!visited_.insert(profile.name()).second || visited_.size() > kLongestChain)
      fail(ErrorClass::usage, "the source_profile of {} leads in a circle, or past {} profiles",
           quote(profile.name()), kLongestChain);
    if (const std::string token_file = profile["web_identity_token_file"]; !token_file.empty()) {
      return assume_web_identity({token_file, profile["role_arn"], profile["role_session_name"]},
                                 sts_endpoint(profile, address_.region), fetcher_);
    }
    if (!profile["role_arn"].empty()) {
      if (!profile["mfa_serial"].empty()) refuse(profile, "a second factor");
      return assume_role(profile, source_of_role(profile), address_.region, fetcher_);
    }
    if (const std::string command = profile["credential_process"]; !command.empty())
      return run_credential_process(command, profile.name(), fetcher_.runtime());
    if (!profile["sso_session"].empty() || !profile["sso_start_url"].empty())
      refuse(profile, "single sign-on");
    return std::nullopt;
  }

 private:
  [[noreturn]] static void refuse(const AwsProfile& profile, std::string_view what) {
    fail(ErrorClass::unsupported,
         "the profile {} uses {}; use a profile whose credential_process runs "
         "`aws configure export-credentials --profile NAME`, or add ?anonymous=true for a public bucket",
         quote(profile.name()), what);
  }

  Credentials source_of_role(const AwsProfile& profile) {
    const std::string source_profile = profile["source_profile"];
    const std::string source = lower_case(profile["credential_source"]);
    if (source_profile.empty() == source.empty())
      fail(ErrorClass::usage,
           "the profile {} has a role_arn, and so needs one of source_profile and credential_source",
           quote(profile.name()));
    std::optional<Credentials> found;
    if (!source_profile.empty()) found = resolve(AwsProfile::load(source_profile));
    if (source == "environment") found = environment_keys();
    if (source == "ecscontainer") found = container_credentials(fetcher_);
    if (source == "ec2instancemetadata") found = ec2_instance_credentials(profile, true, fetcher_);
    if (found) return *found;
    fail(ErrorClass::denied, "the profile {} takes the keys for its role from {}, which has none",
         quote(profile.name()), quote(first_set({source_profile, profile["credential_source"]})));
  }

  const BucketAddress& address_;
  Fetcher& fetcher_;
  std::set<std::string> visited_;
};

}  // namespace

Credentials find_credentials(const BucketAddress& address, Fetcher& fetcher) {
  if (address.anonymous) return {};
  if (address.provider == Provider::gcs && address.profile.empty()) {
    return first_of({
        {"GS_ACCESS_KEY_ID",
         [] { return key_pair(environment, "GS_ACCESS_KEY_ID", "GS_SECRET_ACCESS_KEY", ""); }},
        {"the file in GOOGLE_APPLICATION_CREDENTIALS", [&] { return named_google_credentials(fetcher); }},
        {"gcloud's application default credentials", [&] { return gcloud_credentials(fetcher); }},
        {"the Compute Engine metadata server", [&] { return compute_engine_credentials(fetcher); }},
    });
  }
  const AwsProfile profile = AwsProfile::load(address.profile);
  const Provision from_profile{
      fmt::format("the profile {}{}", quote(profile.name()),
                  profile["role_arn"].empty() ? "" : ", as the role " + quote(profile["role_arn"])),
      [&] { return ProfileResolver(address, fetcher).resolve(profile); }};
  const Provision from_container{"the container's credential endpoint",
                                 [&] { return container_credentials(fetcher); }};
  const Provision from_instance{"the EC2 instance metadata service",
                                [&] { return ec2_instance_credentials(profile, false, fetcher); }};
  if (address.provider == Provider::gcs) return first_of({from_profile});
  if (!address.profile.empty()) return first_of({from_profile, from_container, from_instance});
  const auto web_identity = [&]() -> std::optional<Credentials> {
    const std::string token_file = environment("AWS_WEB_IDENTITY_TOKEN_FILE");
    if (token_file.empty()) return std::nullopt;
    return assume_web_identity(
        {token_file, environment("AWS_ROLE_ARN"), environment("AWS_ROLE_SESSION_NAME")},
        sts_endpoint(profile, address.region), fetcher);
  };
  return first_of({{"AWS_ACCESS_KEY_ID", environment_keys},
                   {"the web identity in AWS_WEB_IDENTITY_TOKEN_FILE", web_identity},
                   from_profile,
                   from_container,
                   from_instance});
}

void CredentialCache::renew(WallTime now) {
  constexpr std::chrono::seconds kMargin{300};
  Credentials found = find_();
  if (found.is_anonymous() && held_.expiry)
    fail(ErrorClass::unavailable, "{} no longer gives credentials", held_.source);
  held_ = std::move(found);
  renew_at_ = held_.expiry ? *held_.expiry - std::min(kMargin, (*held_.expiry - now) / 2) : WallTime::max();
}

Credentials CredentialCache::current(WallTime now) {
  const std::scoped_lock lock(*mutex_);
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
  const std::scoped_lock lock(*mutex_);
  if (held_ == refused) renew(now);
  return held_ != refused;
}

}  // namespace pulsepack

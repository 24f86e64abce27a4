#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "store/aws_profile.h"
#include "store/credential_sources.h"
#include "store/settings.h"
namespace pulsepack {
namespace {

std::optional<Credentials> aws_environment_keys() {
  std::optional<Credentials> keys = environment_keys("AWS");
  if (keys)
    keys->session_token = first_set({environment("AWS_SECURITY_TOKEN"), environment("AWS_SESSION_TOKEN")});
  return keys;
}

// The keys and their token must come from one file.
std::optional<Credentials> keys_in_section(const IniSection& section, const AwsProfile& profile) {
  if (!section.contains("aws_access_key_id")) return std::nullopt;
  const auto setting = [&](const char* name) { return section.contains(name) ? section.at(name) : ""; };
  Credentials keys{setting("aws_access_key_id"), setting("aws_secret_access_key"),
                   first_set({setting("aws_security_token"), setting("aws_session_token")})};
  if (keys.access_key.empty() || keys.secret_key.empty()) {
    fail(ErrorClass::usage,
         "the profile {} needs values for both aws_access_key_id and aws_secret_access_key, in one file",
         quote(profile.name()));
  }
  return keys;
}

[[noreturn]] void refuse_source(const std::string& what) {
  fail(ErrorClass::unsupported,
       "{}, which pulsepack cannot use; name a profile whose credential_process runs `aws configure "
       "export-credentials --profile NAME --format process`, or add ?anonymous=true for a public bucket",
       what);
}

[[noreturn]] void refuse_profile(const AwsProfile& profile, std::string_view what) {
  refuse_source(fmt::format("the profile {} has {}", quote(profile.name()), what));
}

// botocore prefers the legacy credential files to a container's or an instance's keys.
void refuse_legacy_files() {
  if (variable("AWS_CREDENTIAL_FILE")) refuse_source("AWS_CREDENTIAL_FILE names a file of keys");
  const std::optional<std::string> named = variable("BOTO_CONFIG");
  for (const std::string& path :
       named ? std::vector{*named} : std::vector<std::string>{"/etc/boto.cfg", "~/.boto"}) {
    const std::optional<IniSection> section =
        read_ini_file(configuration_path(path)).find([](const std::string& name) {
          return name == "Credentials";
        });
    if (section && section->contains("aws_access_key_id"))
      refuse_source(quote(path) + " has keys for boto 2");
  }
}

bool assumes_role(const AwsProfile& profile) {
  return profile.has("role_arn") && !profile.has("web_identity_token_file");
}

bool has_own_keys(const AwsProfile& profile) {
  return profile.has("aws_access_key_id") || profile.has("aws_secret_access_key");
}

class ProfileResolver {
 public:
  ProfileResolver(const AwsProfile& first, std::string region, Fetcher& fetcher)
      : first_(first), region_(std::move(region)), fetcher_(fetcher) {}

  // With `heeds_environment`, the variables of a web identity each beat the profile's setting.
  std::optional<Credentials> resolve(bool heeds_environment) {
    const std::string source =
        fmt::format("the profile {}{}", quote(first_.name()),
                    first_.has("role_arn") ? ", as the role " + quote(first_["role_arn"]) : "");
    if (assumes_role(first_)) return with_source(role_of(first_), source);
    const bool is_from_environment = heeds_environment && !environment("AWS_WEB_IDENTITY_TOKEN_FILE").empty();
    return with_source(without_role(first_, heeds_environment),
                       is_from_environment ? "the web identity in AWS_WEB_IDENTITY_TOKEN_FILE" : source);
  }

 private:
  std::optional<Credentials> without_role(const AwsProfile& profile, bool heeds_environment) {
    const auto setting = [&](const char* variable_name, const char* name) {
      return heeds_environment ? variable(variable_name).value_or(profile[name]) : profile[name];
    };
    const WebIdentity identity{setting("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file"),
                               setting("AWS_ROLE_ARN", "role_arn"),
                               setting("AWS_ROLE_SESSION_NAME", "role_session_name")};
    if (!identity.token_file.empty())
      return assume_web_identity(identity, sts_endpoint(first_, region_), fetcher_);
    if (profile.has("sso_role_name") || profile.has("sso_account_id"))
      refuse_profile(profile, "single sign-on");
    if (auto keys = keys_in_section(profile.in_credentials_file(), profile)) return keys;
    if (profile.has("login_session")) refuse_profile(profile, "a login_session of `aws login`");
    if (profile.has("credential_process"))
      return run_credential_process(profile["credential_process"], profile.name(), fetcher_.runtime());
    if (auto keys = keys_in_section(profile.in_config_file(), profile)) return keys;
    if (profile.has("sso_session") || profile.has("sso_start_url")) refuse_profile(profile, "single sign-on");
    return std::nullopt;
  }

  Credentials role_of(const AwsProfile& profile) {
    if (profile.has("mfa_serial")) refuse_profile(profile, "a role that needs a second factor");
    const std::string source = first_set({profile["source_profile"], profile["credential_source"]});
    if (profile.has("source_profile") == profile.has("credential_source") || source.empty() ||
        profile["role_arn"].empty()) {
      fail(ErrorClass::usage,
           "the profile {} needs a value for role_arn, and for one of source_profile and credential_source",
           quote(profile.name()));
    }
    const std::optional<Credentials> keys =
        profile.has("source_profile") ? from_source_profile(profile) : from_credential_source(source);
    if (!keys) {
      fail(ErrorClass::denied, "the profile {} takes the keys for its role from {}, which has none",
           quote(profile.name()), quote(source));
    }
    return assume_role(profile, *keys, sts_endpoint(first_, region_), region_, fetcher_);
  }

  // A source's own keys come before its role, so a profile can be its own source.
  std::optional<Credentials> from_source_profile(const AwsProfile& profile) {
    constexpr std::size_t kLongestChain = 16;
    const AwsProfile source = AwsProfile::load(profile["source_profile"]);
    visited_.insert(profile.name());
    const bool is_own_source = source.name() == profile.name() && has_own_keys(source);
    if ((visited_.contains(source.name()) && !is_own_source) || visited_.size() > kLongestChain) {
      fail(ErrorClass::usage, "the source_profile of {} leads in a circle, or past {} profiles",
           quote(profile.name()), kLongestChain);
    }
    if (assumes_role(source) && !has_own_keys(source)) return role_of(source);
    return without_role(source, /*heeds_environment=*/false);
  }

  std::optional<Credentials> from_credential_source(const std::string& source) {
    if (source == "Environment") return aws_environment_keys();
    if (source == "EcsContainer") return container_credentials(fetcher_);
    if (source == "Ec2InstanceMetadata") return ec2_instance_credentials(first_, /*is_named=*/true, fetcher_);
    fail(ErrorClass::usage,
         "credential_source must be Environment, EcsContainer or Ec2InstanceMetadata, not {}", quote(source));
  }

  const AwsProfile& first_;
  std::string region_;
  Fetcher& fetcher_;
  std::set<std::string> visited_;
};

}  // namespace

std::optional<Credentials> environment_keys(const std::string& prefix) {
  const std::string access_name = prefix + "_ACCESS_KEY_ID";
  const std::string secret_name = prefix + "_SECRET_ACCESS_KEY";
  const Credentials keys{environment(access_name), environment(secret_name)};
  if (keys.access_key.empty() != keys.secret_key.empty())
    fail(ErrorClass::usage, "only one of {} and {} is set; set both or neither", access_name, secret_name);
  return keys.access_key.empty() ? std::nullopt : with_source(keys, access_name);
}

Credentials find_aws_credentials(const BucketAddress& address, Fetcher& fetcher) {
  const AwsProfile profile = AwsProfile::load(address.profile);
  const bool heeds_environment = address.profile.empty();
  std::optional<Credentials> found = heeds_environment ? aws_environment_keys() : std::nullopt;
  if (!found) found = ProfileResolver(profile, address.region, fetcher).resolve(heeds_environment);
  if (!found && address.provider == Provider::s3) {
    refuse_legacy_files();
    found = with_source(container_credentials(fetcher), "the container's credential endpoint");
    if (!found) {
      found = with_source(ec2_instance_credentials(profile, /*is_named=*/false, fetcher),
                          "the EC2 instance metadata service");
    }
  }
  if (!found && profile.is_named()) {
    fail(ErrorClass::denied,
         "the profile {} gives no credentials; add keys or a credential_process to it, or add "
         "?anonymous=true for a public bucket",
         quote(profile.name()));
  }
  return found.value_or(Credentials{});
}

}  // namespace pulsepack

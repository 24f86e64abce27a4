#include "store/aws_profile.h"

#include <pwd.h>
#include <unistd.h>

#include <array>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "store/settings.h"

namespace pulsepack {
namespace {

// A service often has no HOME.
std::string home_directory() {
  if (const std::optional<std::string> home = variable("HOME")) return *home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer{};
  ::getpwuid_r(::getuid(), &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? "" : found->pw_dir;
}

// Whether a section's title is `KIND NAME`. A name with spaces needs quotes.
bool is_titled(std::string_view title, std::string_view kind, const std::string& name) {
  if (!title.starts_with(kind) || title.find_first_of(" \t") != kind.size()) return false;
  const std::string_view rest = trimmed(title.substr(kind.size()));
  return rest == '"' + name + '"' || rest == "'" + name + "'" ||
         (rest == name && name.find_first_of(" \t") == std::string::npos);
}

std::optional<std::string> profile_in_environment() {
  for (const char* name : {"AWS_DEFAULT_PROFILE", "AWS_PROFILE"}) {
    std::optional<std::string> profile = variable(name);
    if (profile == "") fail(ErrorClass::usage, "{} is empty; name a profile in it, or unset it", name);
    if (profile) return profile;
  }
  return std::nullopt;
}

}  // namespace

std::string expand_home(const std::string& path) {
  return path.starts_with("~/") ? home_directory() + path.substr(1) : path;
}

std::string configuration_path(const std::string& path) {
  std::string expanded = expand_home(path);
  const bool has_shorthand = expanded.starts_with('~') || path.find('$') != std::string::npos;
  if (has_shorthand && !status_of(expanded))
    fail(ErrorClass::usage, "there is no file {}; write its path out, without a variable or ~USER",
         quote(path));
  return expanded;
}

AwsProfile AwsProfile::load(const std::string& name) {
  const std::string config_path = configuration_path(variable("AWS_CONFIG_FILE").value_or("~/.aws/config"));
  const std::string credentials_path =
      configuration_path(variable("AWS_SHARED_CREDENTIALS_FILE").value_or("~/.aws/credentials"));
  const IniFile config = read_ini_file(config_path);
  const std::optional<std::string> named = name.empty() ? profile_in_environment() : name;

  AwsProfile profile;
  profile.name_ = named.value_or("default");
  profile.is_named_ = named.has_value();
  const std::optional<IniSection> in_credentials =
      read_ini_file(credentials_path).find([&](const std::string& title) { return title == profile.name_; });
  const std::optional<IniSection> in_config = config.find([&](const std::string& title) {
    return is_titled(title, "profile", profile.name_) || (title == "default" && title == profile.name_);
  });
  if (named && !in_credentials && !in_config) {
    fail(ErrorClass::usage, "there is no profile {}, as [NAME] in {} or as [profile NAME] in {}",
         quote(profile.name_), quote(credentials_path), quote(config_path));
  }
  profile.in_credentials_file_ = in_credentials.value_or(IniSection{});
  profile.in_config_file_ = in_config.value_or(IniSection{});
  // What is merged first wins.
  const auto merge = [&](const std::optional<IniSection>& section) {
    if (section) profile.settings_.insert(section->begin(), section->end());
    return section.has_value();
  };
  merge(in_credentials);
  merge(in_config);
  // Going on without it would send requests to Amazon that were meant for another provider.
  if (const std::string services = profile["services"];
      !services.empty() &&
      !merge(config.find([&](const std::string& title) { return is_titled(title, "services", services); }))) {
    fail(ErrorClass::usage, "the profile {} names the services {}, which {} lacks", quote(profile.name_),
         quote(services), quote(config_path));
  }
  return profile;
}

std::string AwsProfile::operator[](const std::string& setting) const {
  const auto found = settings_.find(setting);
  return found == settings_.end() ? "" : found->second;
}

std::string AwsProfile::endpoint_for(const std::string& service) const {
  return first_set({environment(service == "s3" ? "AWS_ENDPOINT_URL_S3" : "AWS_ENDPOINT_URL_STS"),
                    environment("AWS_ENDPOINT_URL"), (*this)[service + ".endpoint_url"],
                    (*this)["endpoint_url"]});
}

Url parse_endpoint(const std::string& text) {
  std::optional<Url> url = Url::parse(text.find("://") == std::string::npos ? "https://" + text : text);
  if (!url || !url->is_http() || !url->userinfo.empty() || !url->query.empty()) {
    fail(ErrorClass::usage,
         "the endpoint must be a URL such as https://host:9000, with no credentials or query");
  }
  while (url->path.ends_with('/')) url->path.pop_back();
  url->path = percent_encode(percent_decode(url->path), "/");
  return *url;
}

Url aws_endpoint(std::string_view service, std::string_view region) {
  return {.scheme = "https",
          .authority =
              fmt::format("{}.{}.amazonaws.com{}", service, region, region.starts_with("cn-") ? ".cn" : "")};
}

}  // namespace pulsepack

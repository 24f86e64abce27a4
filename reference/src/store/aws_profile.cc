#include "store/aws_profile.h"

#include "base/fail.h"
#include "base/text.h"
#include "store/settings.h"

namespace pulsepack {

std::string expand_home(const std::string& path) {
  return path.starts_with("~/") ? environment("HOME") + path.substr(1) : path;
}

AwsProfile AwsProfile::load(const std::string& name) {
  const std::string config_path = expand_home(first_set({environment("AWS_CONFIG_FILE"), "~/.aws/config"}));
  const std::string credentials_path =
      expand_home(first_set({environment("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials"}));
  const IniFile config = read_ini_file(config_path);
  const IniFile credentials = read_ini_file(credentials_path);

  AwsProfile profile;
  profile.name_ = first_set({name, environment("AWS_PROFILE"), "default"});
  // What is merged first wins.
  const auto merge = [&](const IniFile& file, const std::string& section) {
    const auto found = file.find(section);
    if (found != file.end()) profile.settings_.insert(found->second.begin(), found->second.end());
    return found != file.end();
  };
  bool exists = merge(credentials, profile.name_);
  exists |= merge(config, "profile " + profile.name_);
  exists |= merge(config, profile.name_);
  if (!exists && profile.name_ != "default") {
    fail(ErrorClass::usage, "there is no profile {} in {} or {}", quote(profile.name_),
         quote(credentials_path), quote(config_path));
  }
  // Going on without it would send requests to Amazon that were meant for another provider.
  if (const std::string services = profile["services"];
      !services.empty() && !merge(config, "services " + services)) {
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

// One profile of the AWS configuration and credentials files.
#pragma once

#include "store/ini_file.h"
#include "store/url.h"

namespace pulsepack {

class AwsProfile {
 public:
  // With an empty name, takes that in AWS_DEFAULT_PROFILE or AWS_PROFILE, else "default". One that is named
  // must exist.
  static AwsProfile load(const std::string& name);

  const std::string& name() const { return name_; }
  bool is_named() const { return is_named_; }
  const IniSection& in_credentials_file() const { return in_credentials_file_; }
  const IniSection& in_config_file() const { return in_config_file_; }

  // These look in both files. A setting without a value is there.
  bool has(const std::string& setting) const { return settings_.contains(setting); }
  // Empty if it is not set.
  std::string operator[](const std::string& setting) const;

  // The endpoint that the environment or the profile gives for "s3" or "sts". Empty if there is none.
  std::string endpoint_for(const std::string& service) const;

 private:
  std::string name_;
  bool is_named_ = false;
  IniSection in_credentials_file_;
  IniSection in_config_file_;
  IniSection settings_;
};

// Replaces a leading "~/", which no shell has expanded in a file.
std::string expand_home(const std::string& path);
// The same for a file that may be absent. Throws `usage` for a path that botocore would expand further, as
// the file would then go unnoticed.
std::string configuration_path(const std::string& path);

// A bare host means https. Throws `usage` for what is not an http(s) URL without credentials and query.
Url parse_endpoint(const std::string& text);

// Amazon's own endpoint for a service.
Url aws_endpoint(std::string_view service, std::string_view region);

}  // namespace pulsepack

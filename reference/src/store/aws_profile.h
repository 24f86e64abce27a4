// One profile of the AWS configuration and credentials files.
#pragma once

#include "store/ini_file.h"
#include "store/url.h"

namespace pulsepack {

class AwsProfile {
 public:
  // With an empty name, takes that in AWS_PROFILE, else "default". Only the default may be absent.
  static AwsProfile load(const std::string& name);

  const std::string& name() const { return name_; }
  // Empty if it is not set.
  std::string operator[](const std::string& setting) const;

  // The endpoint that the environment or the profile gives for "s3" or "sts". Empty if there is none.
  std::string endpoint_for(const std::string& service) const;

 private:
  std::string name_;
  IniSection settings_;
};

// Replaces a leading "~/", which no shell has expanded in a file.
std::string expand_home(const std::string& path);

// A bare host means https. Throws `usage` for what is not an http(s) URL without credentials and query.
Url parse_endpoint(const std::string& text);

// Amazon's own endpoint for a service.
Url aws_endpoint(std::string_view service, std::string_view region);

}  // namespace pulsepack

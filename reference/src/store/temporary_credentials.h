// The sources of credentials that expire: a program, and the exchange of a web identity token.
#pragma once

#include "store/aws_profile.h"
#include "store/credentials.h"

namespace pulsepack {

Credentials run_credential_process(const std::string& command, const std::string& profile,
                                   const Runtime& runtime);

struct WebIdentity {
  std::string token_file;
  std::string role_arn;
  std::string session_name;
};

Url sts_endpoint(const AwsProfile& profile, const std::string& region);
Credentials assume_web_identity(const WebIdentity& identity, const Url& endpoint, Fetcher& fetcher);

// "2026-01-31T23:59:59Z", with any fraction of a second and any offset.
std::optional<WallTime> parse_timestamp(const std::string& text);

}  // namespace pulsepack

// The sources of credentials that expire: a program, and the token service, STS.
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

// The role that the profile names, with the keys that may assume it.
Credentials assume_role(const AwsProfile& profile, const Credentials& keys, const Url& endpoint,
                        const std::string& region, Fetcher& fetcher);

inline constexpr std::uint64_t kMaxCredentialText = 64 * kKiB;

// The text of each field of a JSON object, which is empty if there is none.
using JsonFields = std::function<std::string(const char*)>;
JsonFields json_fields(ByteView text);
// All of Amazon's sources use the same names, but for the token's. `source` is for messages.
Credentials credentials_from(const JsonFields& field, const std::string& source);

// "2026-01-31T23:59:59Z", with any fraction of a second and any offset.
std::optional<WallTime> parse_timestamp(const std::string& text);

}  // namespace pulsepack

// Each place that a bucket's credentials may come from.
#pragma once

#include "store/aws_profile.h"
#include "store/credentials.h"

namespace pulsepack {

// The order in which the sources of AWS credentials count. It is botocore's, so that a program has one
// identity whichever of the two it uses. A source that botocore would take, and we cannot, is an error.

// Anonymous only if no source is set up and no profile is named.
Credentials find_aws_credentials(const BucketAddress& address, Fetcher& fetcher);

// From PREFIX_ACCESS_KEY_ID and PREFIX_SECRET_ACCESS_KEY. Empty if neither is set.
std::optional<Credentials> environment_keys(const std::string& prefix);

// The sources of credentials that expire: a program, and the token service, STS.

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

// OAuth tokens for GCS, from the files that Google's own tools read.

// Each is empty if there is no such file.
std::optional<Credentials> named_google_credentials(Fetcher& fetcher);
std::optional<Credentials> gcloud_credentials(Fetcher& fetcher);

// From a token server's JSON. `source` is for messages.
Credentials google_token_in(ByteView reply, const std::string& source);

// Credentials that the machine or the container is given: ECS, EKS Pod Identity, EC2 and Compute Engine.
//
// Each is empty if this is no such place, and throws if its service fails. An instance's metadata service is
// asked only if its address is configured, or if the firmware says whose instance this is, so that no other
// machine waits for one.

std::optional<Credentials> container_credentials(const Fetcher& fetcher);
// `is_named` says that a profile asks for this source.
std::optional<Credentials> ec2_instance_credentials(const AwsProfile& profile, bool is_named,
                                                    const Fetcher& fetcher);
std::optional<Credentials> compute_engine_credentials(const Fetcher& fetcher);

}  // namespace pulsepack

// The order in which the sources of AWS credentials count. It is botocore's, so that a program has one
// identity whichever of the two it uses. A source that botocore would take, and we cannot, is an error.
#pragma once

#include "store/credentials.h"

namespace pulsepack {

// Anonymous only if no source is set up and no profile is named.
Credentials find_aws_credentials(const BucketAddress& address, Fetcher& fetcher);

// From PREFIX_ACCESS_KEY_ID and PREFIX_SECRET_ACCESS_KEY. Empty if neither is set.
std::optional<Credentials> environment_keys(const std::string& prefix);

}  // namespace pulsepack

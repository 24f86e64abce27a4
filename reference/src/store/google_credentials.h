// OAuth tokens for GCS, from the files that Google's own tools read.
#pragma once

#include "store/credentials.h"

namespace pulsepack {

// Each is empty if there is no such file.
std::optional<Credentials> named_google_credentials(Fetcher& fetcher);
std::optional<Credentials> gcloud_credentials(Fetcher& fetcher);

// From a token server's JSON. `source` is for messages.
Credentials google_token_in(ByteView reply, const std::string& source);

}  // namespace pulsepack

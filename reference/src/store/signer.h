// Request signatures: AWS Signature Version 4, and Google's GOOG4, which differs only in its names.
#pragma once

#include "store/credentials.h"

namespace pulsepack {

struct SigningScope {
  Provider provider = Provider::s3;
  std::string region;
  WallTime time;
  std::string aws_service = "s3";
};

// Adds the host, the date, the body's hash, any session token, and a signature over all of the headers that
// a proxy has no reason to touch. The path and the query of `url` must be in canonical form.
void sign_request(HttpRequest& request, const Url& url, const std::string& body_sha256,
                  const Credentials& credentials, const SigningScope& scope);

}  // namespace pulsepack

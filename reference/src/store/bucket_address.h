// What an s3:// or gs:// location means, together with the environment and the profile.
#pragma once

#include "store/http.h"
#include "store/url.h"
#include "store/write_headers.h"

namespace pulsepack {

struct BucketAddress {
  Provider provider = Provider::s3;
  std::string bucket;
  std::string prefix;           // empty, or ends in a slash
  std::optional<Url> endpoint;  // empty: the provider's own
  std::string region;
  std::string profile;  // only if the location names one
  std::string ca_bundle;
  bool bucket_in_host = false;
  bool anonymous = false;
  HttpHeaders request_headers;  // sent with every request
  WriteSettings write_settings;

  // Reads the configuration files, and makes no request.
  static BucketAddress resolve(const Url& location);

  std::string location() const;
  // The URL of an object, or of the bucket if `key` is empty, when the bucket is in `bucket_region`.
  Url url_of(const std::string& key, const std::string& bucket_region) const;
};

// Whether the name can go into a host name and a signature.
bool is_valid_region(std::string_view region);

}  // namespace pulsepack

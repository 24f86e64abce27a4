// What an s3:// or gs:// location means, together with the environment and the profile.
#pragma once

#include "store/http.h"
#include "store/url.h"

namespace pulsepack {

enum class Provider { s3, gcs };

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
  // Sent with every request, with every write, and with the writes of anchors and deltas.
  HttpHeaders request_headers;
  HttpHeaders write_headers;
  HttpHeaders pack_headers;

  // Reads the configuration files, and makes no request.
  static BucketAddress resolve(const Url& location);

  std::string location() const;
  // The URL of an object, or of the bucket if `key` is empty, when the bucket is in `bucket_region`.
  Url url_of(const std::string& key, const std::string& bucket_region) const;
};

// Whether the name can go into a host name and a signature.
bool is_valid_region(std::string_view region);

}  // namespace pulsepack

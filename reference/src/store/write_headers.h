// The options of a bucket that a chain remembers: server-side encryption and the storage class.
#pragma once

#include "pulsepack/store.h"
#include "store/http.h"

namespace pulsepack {

enum class Provider { s3, gcs };

// Those among a URL's options. `none` becomes an empty value. Google's names start with `gs_`, as neither
// provider knows the other's keys and classes.
WriteSettings write_settings_in(const std::map<std::string, std::string>& options, Provider provider);

struct WriteHeaders {
  HttpHeaders for_all;
  HttpHeaders for_packs;  // anchors and deltas

  bool operator==(const WriteHeaders&) const = default;
};

// Throws `usage` for a bad value. Ignores the names that are not the provider's.
WriteHeaders write_headers_for(WriteSettings settings, Provider provider);

// Whether the settings ask either provider to encrypt.
bool asks_for_encryption(WriteSettings settings);

}  // namespace pulsepack

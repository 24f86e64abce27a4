// A store in an S3-compatible bucket, or in one of Google Cloud Storage.
#pragma once

#include "pulsepack/store.h"
#include "store/url.h"

namespace pulsepack {

std::shared_ptr<Store> open_bucket_store(const Url& location, NetworkOptions network, const Runtime& runtime);

}  // namespace pulsepack

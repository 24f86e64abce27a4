// The stores that are built in. open_store() chooses among them.
#pragma once

#include "pulsepack/store.h"
#include "store/url.h"

namespace pulsepack {

// Keeps each object as a file under `root`.
std::shared_ptr<Store> open_directory_store(const std::filesystem::path& root, const Runtime& runtime,
                                            const NetworkOptions& network = {});
// An S3-compatible bucket, or one of Google Cloud Storage.
std::shared_ptr<Store> open_bucket_store(const Url& location, NetworkOptions network, const Runtime& runtime);
// Any web server, for reading.
std::shared_ptr<Store> open_http_store(const Url& url, const NetworkOptions& network, const Runtime& runtime);

}  // namespace pulsepack

// A store that any web server can serve, for reading.
#pragma once

#include "pulsepack/store.h"
#include "store/url.h"

namespace pulsepack {

std::shared_ptr<Store> open_http_store(const Url& url, const NetworkOptions& network, const Runtime& runtime);

}  // namespace pulsepack

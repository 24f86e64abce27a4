// The calls into libcurl for one request.
#pragma once

#include <curl/curl.h>

#include <memory>

#include "pulsepack/store.h"
#include "store/http.h"
#include "store/rate_limiter.h"

namespace pulsepack {

// The multi handle holds the open connections, and can be woken when the caller asks to stop.
struct CurlHandles {
  CurlHandles();

  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi{nullptr, curl_multi_cleanup};
  std::unique_ptr<CURL, void (*)(CURL*)> easy{nullptr, curl_easy_cleanup};
};

HttpResponse curl_exchange(CurlHandles& handles, const HttpRequest& request, const NetworkOptions& network,
                           const Runtime& runtime, RateLimiter& limiter);

}  // namespace pulsepack

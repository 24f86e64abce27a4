// Performs HTTP requests with libcurl, each on its caller's thread, over connections that are kept open.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/process.h"
#include "pulsepack/store.h"
#include "store/http.h"
#include "store/rate_limiter.h"

namespace pulsepack {

struct CurlHandles;

class Fetcher {
 public:
  Fetcher(NetworkOptions network, Runtime runtime);
  ~Fetcher();

  // One try, without following redirects. Throws for errors that a retry cannot fix, such as a bad
  // certificate.
  HttpResponse perform(const HttpRequest& request);

  const NetworkOptions& network() const { return network_; }
  const Runtime& runtime() const { return runtime_; }

 private:
  struct Idle {
    std::mutex mutex;
    // Each keeps its own connections. Separate TCP streams fill a long link better than one shared stream.
    std::vector<std::unique_ptr<CurlHandles>> handles;
  };

  std::unique_ptr<CurlHandles> take_handles();

  NetworkOptions network_;
  Runtime runtime_;
  RateLimiter limiter_;
  PerProcess<Idle> idle_;
};

}  // namespace pulsepack

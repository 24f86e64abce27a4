#include "store/fetcher.h"

#include "base/runtime.h"
#include "store/curl_exchange.h"
#include "store/settings.h"

namespace pulsepack {

Fetcher::Fetcher(NetworkOptions network, Runtime runtime)
    : network_(std::move(network)), runtime_(std::move(runtime)), limiter_(network_.max_bytes_per_second) {
  network_.ca_bundle =
      first_set({network_.ca_bundle, environment("CURL_CA_BUNDLE"), environment("SSL_CERT_FILE")});
}

Fetcher::~Fetcher() = default;

std::unique_ptr<CurlHandles> Fetcher::take_handles() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<CurlHandles>();
  auto handles = std::move(idle_.back());
  idle_.pop_back();
  return handles;
}

HttpResponse Fetcher::perform(const HttpRequest& request) {
  throw_if_cancelled(runtime_);
  auto handles = take_handles();
  HttpResponse response = curl_exchange(*handles, request, network_, runtime_, limiter_);
  // An HTTP/2 connection outlives a stalled stream, and the retry would stall on it again.
  if (response.fault.empty()) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(handles));
  }
  return response;
}

}  // namespace pulsepack

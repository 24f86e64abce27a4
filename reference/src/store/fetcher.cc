#include "store/fetcher.h"

#include <curl/curl.h>
#include <unistd.h>

#include "base/runtime.h"
#include "store/curl_exchange.h"
#include "store/settings.h"

namespace pulsepack {

namespace {

// A libcurl bundled in a wheel has its build machine's CA path. Empty if that path exists here too.
std::string system_ca_bundle() {
  const char* built_in = curl_version_info(CURLVERSION_NOW)->age >= CURLVERSION_SEVENTH
                             ? curl_version_info(CURLVERSION_NOW)->cainfo
                             : nullptr;
  if (built_in != nullptr && ::access(built_in, R_OK) == 0) return {};
  for (const std::string& path :
       std::initializer_list<std::string>{"/etc/ssl/certs/ca-certificates.crt",  // Debian
                                          "/etc/pki/tls/certs/ca-bundle.crt",    // Red Hat
                                          "/etc/ssl/ca-bundle.pem",              // SUSE
                                          "/etc/ssl/cert.pem",                   // Alpine
                                          environment("CONDA_PREFIX") + "/ssl/cacert.pem"}) {
    if (::access(path.c_str(), R_OK) == 0) return path;
  }
  return {};
}

}  // namespace

Fetcher::Fetcher(NetworkOptions network, Runtime runtime)
    : network_(std::move(network)), runtime_(std::move(runtime)), limiter_(network_.max_bytes_per_second) {
  network_.ca_bundle = first_set(
      {network_.ca_bundle, environment("CURL_CA_BUNDLE"), environment("SSL_CERT_FILE"), system_ca_bundle()});
}

Fetcher::~Fetcher() = default;

std::unique_ptr<CurlHandles> Fetcher::take_handles() {
  const std::scoped_lock lock(idle_->mutex);
  if (idle_->handles.empty()) return std::make_unique<CurlHandles>();
  auto handles = std::move(idle_->handles.back());
  idle_->handles.pop_back();
  return handles;
}

HttpResponse Fetcher::perform(const HttpRequest& request) {
  throw_if_cancelled(runtime_);
  reserve_standard_descriptors();
  auto handles = take_handles();
  HttpResponse response = curl_exchange(*handles, request, network_, runtime_, limiter_);
  // An HTTP/2 connection outlives a stalled stream, and the retry would stall on it again.
  if (response.fault.empty()) {
    const std::scoped_lock lock(idle_->mutex);
    idle_->handles.push_back(std::move(handles));
  }
  return response;
}

}  // namespace pulsepack

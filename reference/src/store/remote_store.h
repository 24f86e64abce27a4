// What the stores that speak HTTP share: retries, and downloads that resume.
#pragma once

#include "store/fetcher.h"
#include "store/url.h"

namespace pulsepack {

// A request before it has an address and credentials.
struct StoreCall {
  std::string key;  // empty: the bucket
  HttpRequest request;
  QueryParameters query;
  std::string body_sha256;  // in hex; empty if there is no body
};

class RemoteStore : public Store {
 public:
  RemoteStore(const NetworkOptions& network, const Runtime& runtime) : fetcher_(network, runtime) {}

  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override;
  std::optional<std::uint64_t> size_of(const std::string& key) override;
  unsigned parallelism() const final;
  NetworkOptions network() const override { return fetcher_.network(); }

 protected:
  // One try, with the redirects that the back end follows.
  virtual HttpResponse send(const StoreCall& call) = 0;
  // Throws the error for an answer that the operation has no use for.
  [[noreturn]] virtual void fail_answer(const StoreCall& call, const HttpResponse& response) = 0;

  HttpResponse send_until_answered(const StoreCall& call);
  // The status is 200, with the whole object as the body, or 304 if `etag` still holds, or 404.
  HttpResponse fetch_whole(const std::string& key, std::uint64_t max_size, const std::string& etag);

  // As get_range() and size_of(), for any key.
  void download_range(const std::string& key, ByteRange range, const ByteSink& sink);
  std::optional<std::uint64_t> measure(const std::string& key);

  Fetcher& fetcher() { return fetcher_; }
  const Runtime& runtime() const { return fetcher_.runtime(); }

 private:
  std::optional<std::uint64_t> measure_by_get(const std::string& key);

  Fetcher fetcher_;
};

}  // namespace pulsepack

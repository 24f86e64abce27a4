// Sends signed requests to one bucket, and understands its errors.
#pragma once

#include "base/process.h"
#include "store/credentials.h"
#include "store/remote_store.h"

namespace pulsepack {

class BucketClient {
 public:
  BucketClient(BucketAddress address, Fetcher& fetcher);

  const BucketAddress& address() const { return address_; }

  // For people. It holds no secret.
  std::string credentials_source() { return credentials_.current(wall_time()).source; }

  // One try, with the redirects of a read. It is repeated at once if the bucket is in another region or the
  // credentials have been replaced.
  HttpResponse send(const StoreCall& call);
  [[noreturn]] void fail_answer(const StoreCall& call, const HttpResponse& response);

 private:
  HttpResponse send_signed(const StoreCall& call, const Credentials& credentials, const std::string& region);
  HttpResponse follow_redirects(const StoreCall& call, Url from, HttpResponse response);
  std::string describe(const HttpResponse& response);
  std::string region();
  bool follow_region(const HttpResponse& response, const std::string& tried);
  std::string advice_on_refusal(const StoreCall& call, const std::string& code);

  BucketAddress address_;
  Fetcher& fetcher_;
  CredentialCache credentials_;
  PerProcess<std::mutex> mutex_;
  std::string region_;
};

}  // namespace pulsepack

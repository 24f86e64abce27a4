// One HTTP request and its response.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>

#include "base/bytes.h"

namespace pulsepack {

// Names are in lower case.
using HttpHeaders = std::map<std::string, std::string>;

inline std::string header_in(const HttpHeaders& headers, const std::string& name) {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

struct HttpResponse {
  int status = 0;
  HttpHeaders headers;
  Bytes body;                   // unless a receiver took it
  bool body_truncated = false;  // at HttpRequest::max_body
  // Whether the end of the body is marked. If only a closed connection marks it, a cut looks the same.
  bool is_framed = false;
  std::string redirect_url;           // absolute
  bool is_from_other_server = false;  // a bucket redirected to it
  std::chrono::seconds retry_after{0};
  // Why the exchange broke off, if another try may do better.
  std::string fault;

  bool succeeded() const { return status >= 200 && status < 300; }
  std::string header(const std::string& name) const { return header_in(headers, name); }
};

// Takes the pieces of a successful response's body. False ends the transfer, without a fault.
using BodyReceiver = std::function<bool(const HttpResponse& head, ByteView piece)>;

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  HttpHeaders headers;
  ByteView body;
  BodyReceiver receiver;
  bool bypasses_proxy = false;
  std::uint64_t max_body = 64 * kKiB;  // how much to keep of a body that no receiver takes
};

}  // namespace pulsepack

// A small HTTP/1.1 server on a free loopback port, with a thread for each connection.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "store/http.h"
#include "store/rate_limiter.h"

namespace pulsepack::test {

struct Request {
  std::string method;
  std::string path;  // as sent
  std::string query;
  HttpHeaders headers;
  std::string body;
  std::string key;  // the store's key, which FaultServer fills in

  std::string header(const std::string& name) const { return header_in(headers, name); }
};

struct Reply {
  int status = 200;
  HttpHeaders headers;
  std::string body;

  enum class Ending {
    whole,
    unframed,  // no Content-Length: the connection closes after the body
    reset,     // nothing is sent
    cut,       // half of the body, or nothing if there is none; then the connection closes
    stall,     // the same, but then silence
  };
  Ending ending = Ending::whole;
};

class LoopbackServer {
 public:
  using Handler = std::function<Reply(Request)>;

  explicit LoopbackServer(Handler handler);
  LoopbackServer(const LoopbackServer&) = delete;
  ~LoopbackServer();

  // "http://127.0.0.1:PORT"
  const std::string& endpoint() const { return endpoint_; }
  std::size_t connections_accepted() const { return accepted_; }
  // Bodies in both directions, over all connections, share this rate. 0: no limit.
  void throttle(std::uint64_t bytes_per_second);

 private:
  struct Worker {
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  void accept_connections(const std::stop_token& stop);
  void serve(int socket, const std::stop_token& stop);

  Handler handler_;
  int listener_;
  std::string endpoint_;
  std::atomic<std::size_t> accepted_ = 0;
  std::mutex mutex_;
  std::shared_ptr<RateLimiter> link_ = std::make_shared<RateLimiter>(0);
  std::jthread acceptor_;
};

}  // namespace pulsepack::test

// A fake web server, S3 or GCS on loopback, which fails on request. Every method is thread-safe.
#pragma once

#include <deque>

#include "servers/environment.h"
#include "servers/fake_service.h"

namespace pulsepack::test {

enum class Fault {
  none,
  server_error,       // 500
  slow_down,          // 503
  too_many_requests,  // 429, with Retry-After: 1
  reset,              // before the request takes effect
  lost_reply,         // after it has
  cut_body,
  stall,            // in mid-body
  conflict,         // 409 for a write to a bucket, else 503
  error_under_200,  // for a write to a bucket, else 503
  ignore_range,
  early_range,  // 206 from before the offset that was asked for
  late_range,   // 206 from after it
  bare_range,   // 200 with the range alone, and no header that says so
  ignore_preconditions,
  redirect,  // 307 to the same URL; only plain HTTP stores follow it
};

// What a store must get through without its caller noticing, and without waiting for a time-out.
inline const std::vector<Fault> kPassingFaults = {
    Fault::server_error, Fault::slow_down,   Fault::too_many_requests, Fault::reset,
    Fault::lost_reply,   Fault::cut_body,    Fault::conflict,          Fault::error_under_200,
    Fault::ignore_range, Fault::early_range, Fault::late_range};

// Empty fields match every request.
struct Match {
  std::string method;
  std::string key_prefix;

  bool operator()(const Request& request) const {
    return (method.empty() || request.method == method) && request.key.starts_with(key_prefix);
  }
};

struct LoggedRequest : Request {  // without its body
  Fault fault = Fault::none;
  int status = 0;
  std::size_t reply_size = 0;
};

// A runtime that never waits between retries. It also makes a rate limit ineffective.
Runtime without_waiting();

class FaultServer {
 public:
  explicit FaultServer(Service service,
                       std::shared_ptr<MemoryStore> objects = std::make_shared<MemoryStore>());

  // The location to give to open_store() or to the command line.
  std::string url() const;
  std::shared_ptr<Store> open(const NetworkOptions& network = {},
                              const Runtime& runtime = without_waiting()) const;
  const std::string& endpoint() const { return server_.endpoint(); }
  // Several servers may share one, such as S3 for the writer and plain HTTP for readers.
  MemoryStore& objects() { return *objects_; }

  void set_quirks(const Quirks& quirks);
  // The next requests that match meet these faults, one each. Fault::none lets one through.
  void script(const Match& match, const std::vector<Fault>& faults);
  // Which request meets a fault depends only on the seed, its method and key, and how often those came
  // before.
  void fail_randomly(double share, std::uint64_t seed, const std::vector<Fault>& faults = kPassingFaults);
  // Holds requests back before they take effect.
  void delay(const Match& match, std::chrono::milliseconds duration);
  void throttle(std::uint64_t bytes_per_second) { server_.throttle(bytes_per_second); }
  // Runs first for each request, on its connection's thread, and may block. A reply replaces the server's.
  using Interceptor = std::function<std::optional<Reply>(const Request&)>;
  void intercept(Interceptor interceptor);

  // A request is logged before its reply is sent.
  std::vector<LoggedRequest> log(const Match& match = {}) const;
  void clear_log();
  std::size_t connections_accepted() const { return server_.connections_accepted(); }

  ~FaultServer() { stop_.request_stop(); }

 private:
  struct Troubles {
    std::vector<std::pair<Match, std::deque<Fault>>> scripts;
    std::vector<std::pair<Match, std::chrono::milliseconds>> delays;
    Interceptor interceptor;
    double random_share = 0;
    std::uint64_t seed = 0;
    std::vector<Fault> random_faults;
    std::map<std::string, std::uint64_t> times_seen;
  };

  Reply handle(Request request);
  Fault choose_fault(const Request& request);
  Reply reply_with(Fault fault, Quirks quirks, Request& request);

  Service service_;
  std::shared_ptr<MemoryStore> objects_;
  mutable std::mutex mutex_;
  Quirks quirks_;
  Troubles troubles_;
  std::vector<LoggedRequest> log_;
  std::stop_source stop_;
  LoopbackServer server_;
};

}  // namespace pulsepack::test

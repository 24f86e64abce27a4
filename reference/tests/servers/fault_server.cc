#include "servers/fault_server.h"

#include <fmt/core.h>

#include "base/runtime.h"
#include "base/sha256.h"
#include "pulsepack/error.h"

namespace pulsepack::test {
namespace {

void shift_range(Request& request, std::int64_t distance) {
  const std::string range = request.header("range");
  if (range.empty()) return;
  const std::int64_t first =
      std::max<std::int64_t>(0, std::stoll(range.substr(range.find('=') + 1)) + distance);
  request.headers["range"] = fmt::format("bytes={}-", first);
}

}  // namespace

Runtime without_waiting() {
  return {.sleep = [](std::chrono::milliseconds /*duration*/) {}};
}

FaultServer::FaultServer(Service service, std::shared_ptr<MemoryStore> objects)
    : service_(service),
      objects_(std::move(objects)),
      server_([this](Request request) { return handle(std::move(request)); }) {
  isolate_environment();
}

std::string FaultServer::url() const {
  const std::string path = fmt::format("{}/{}", kBucketPath, kStorePrefix.substr(0, kStorePrefix.size() - 1));
  if (service_ == Service::http) return endpoint() + path;
  return fmt::format("{}:/{}?endpoint={}", service_ == Service::s3 ? "s3" : "gs", path, endpoint());
}

std::shared_ptr<Store> FaultServer::open(const NetworkOptions& network, const Runtime& runtime) const {
  return open_store(url(), network, runtime);
}

void FaultServer::set_quirks(const Quirks& quirks) {
  const std::scoped_lock lock(mutex_);
  quirks_ = quirks;
}

void FaultServer::script(const Match& match, const std::vector<Fault>& faults) {
  const std::scoped_lock lock(mutex_);
  troubles_.scripts.emplace_back(match, std::deque<Fault>(faults.begin(), faults.end()));
}

void FaultServer::fail_randomly(double share, std::uint64_t seed, const std::vector<Fault>& faults) {
  const std::scoped_lock lock(mutex_);
  troubles_.random_share = share;
  troubles_.seed = seed;
  troubles_.random_faults = faults;
}

void FaultServer::delay(const Match& match, std::chrono::milliseconds duration) {
  const std::scoped_lock lock(mutex_);
  troubles_.delays.emplace_back(match, duration);
}

void FaultServer::intercept(Interceptor interceptor) {
  const std::scoped_lock lock(mutex_);
  troubles_.interceptor = std::move(interceptor);
}

std::vector<LoggedRequest> FaultServer::log(const Match& match) const {
  const std::scoped_lock lock(mutex_);
  std::vector<LoggedRequest> matching;
  std::copy_if(log_.begin(), log_.end(), std::back_inserter(matching), match);
  return matching;
}

void FaultServer::clear_log() {
  const std::scoped_lock lock(mutex_);
  log_.clear();
}

Fault FaultServer::choose_fault(const Request& request) {
  for (auto& [match, faults] : troubles_.scripts) {
    if (faults.empty() || !match(request)) continue;
    const Fault fault = faults.front();
    faults.pop_front();
    return fault;
  }
  if (troubles_.random_faults.empty()) return Fault::none;
  const std::string name = request.method + " " + request.key;
  const Digest noise =
      sha256(bytes_of(fmt::format("{} {} {}", troubles_.seed, name, troubles_.times_seen[name]++)));
  if (load_le<std::uint16_t>(noise.bytes.data()) >= troubles_.random_share * 65536) return Fault::none;
  return troubles_.random_faults[noise.bytes[2] % troubles_.random_faults.size()];
}

Reply FaultServer::handle(Request request) {
  const std::string root = fmt::format("{}/{}", kBucketPath, kStorePrefix);
  if (request.path.starts_with(root)) request.key = request.path.substr(root.size());
  std::unique_lock lock(mutex_);
  const Fault fault = choose_fault(request);
  const Interceptor interceptor = troubles_.interceptor;
  const Quirks quirks = quirks_;
  std::chrono::milliseconds wait{0};
  for (const auto& [match, duration] : troubles_.delays) wait += match(request) ? duration : 0 * duration;
  lock.unlock();

  try {
    if (wait.count() > 0) sleep_for({.stop = stop_.get_token()}, wait);
  } catch (const Error&) {
    return {.ending = Reply::Ending::reset};
  }
  LoggedRequest entry{{request.method, request.path, request.query, request.headers, {}, request.key}, fault};
  std::optional<Reply> reply = interceptor ? interceptor(request) : std::nullopt;
  if (!reply && service_ != Service::http) reply = check_signature(service_, quirks, request);
  if (!reply) reply = reply_with(fault, quirks, request);
  entry.status = reply->status;
  entry.reply_size = reply->body.size();
  lock.lock();
  log_.push_back(std::move(entry));
  return std::move(*reply);
}

Reply FaultServer::reply_with(Fault fault, Quirks quirks, Request& request) {
  const bool is_write = service_ != Service::http && request.method == "PUT";
  if (fault == Fault::server_error) return error_reply(500, "InternalError");
  if (fault == Fault::too_many_requests) return {429, {{"retry-after", "1"}}};
  if (fault == Fault::reset) return {.status = 0, .ending = Reply::Ending::reset};
  if (fault == Fault::redirect) return {307, {{"location", request.path + "?" + request.query}}};
  if (fault == Fault::conflict && is_write) return error_reply(409, "ConditionalRequestConflict");
  if (fault == Fault::error_under_200 && is_write) return error_reply(200, "InternalError");
  if (fault == Fault::slow_down || fault == Fault::conflict || fault == Fault::error_under_200) {
    return error_reply(503, "SlowDown");
  }
  quirks.ignores_range |= fault == Fault::ignore_range;
  quirks.ignores_preconditions |= fault == Fault::ignore_preconditions;
  if (fault == Fault::early_range) shift_range(request, -7);
  if (fault == Fault::late_range) shift_range(request, 1);

  Reply reply = answer(service_, quirks, *objects_, request);
  if (fault == Fault::late_range && reply.status == 416) return error_reply(503, "SlowDown");
  if (fault == Fault::bare_range && reply.headers.erase("content-range") > 0) reply.status = 200;
  if (fault == Fault::lost_reply) reply.ending = Reply::Ending::reset;
  if (fault == Fault::cut_body) reply.ending = Reply::Ending::cut;
  if (fault == Fault::stall) reply.ending = Reply::Ending::stall;
  return reply;
}

}  // namespace pulsepack::test

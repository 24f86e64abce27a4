#include "store/retries.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"

namespace pulsepack {
namespace {

constexpr std::chrono::seconds kLongestBackOff{20};
constexpr std::chrono::seconds kLongestRetryAfter{120};
// By then a person has waited for a second or two, and would like to know why.
constexpr unsigned kFailuresBeforeNotice = 6;

}  // namespace

bool is_passing_fault(const HttpResponse& response) {
  const int status = response.status;
  const bool is_lasting = status == 501 || status == 505 || status == 507;
  return !response.fault.empty() || status == 408 || status == 429 || (status >= 500 && !is_lasting);
}

void Retries::wait_after(const HttpResponse& failure) {
  const std::string cause = failure.fault.empty() ? fmt::format("HTTP {}", failure.status) : failure.fault;
  if (++failures_ > fetcher_.network().retries) {
    fail(ErrorClass::unavailable, "{} failed {} ({}); check the address and the network, and try again",
         quote(peer_), failures_ == 1 ? "once" : fmt::format("{} times in a row", failures_), cause);
  }
  const Runtime& runtime = fetcher_.runtime();
  if (failures_ == kFailuresBeforeNotice) {
    notify(runtime, NoticeKind::retry,
           fmt::format("{} keeps failing ({}); still trying", quote(peer_), cause));
  }
  if (failure.retry_after.count() > 0) sleep_for(runtime, std::min(failure.retry_after, kLongestRetryAfter));
  back_off(runtime, failures_ - 1, kLongestBackOff);
}

HttpResponse Retries::until_answered(const std::function<HttpResponse()>& attempt) {
  while (true) {
    HttpResponse response = attempt();
    if (!is_passing_fault(response)) return response;
    wait_after(response);
  }
}

}  // namespace pulsepack

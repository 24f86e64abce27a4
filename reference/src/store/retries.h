// When to try a request again, and how long to wait first.
#pragma once

#include "store/fetcher.h"

namespace pulsepack {

// Whether the same request may succeed later.
bool is_passing_fault(const HttpResponse& response);

// The failures in a row of one operation.
class Retries {
 public:
  // `peer` names the other side in messages.
  Retries(const Fetcher& fetcher, std::string peer) : fetcher_(fetcher), peer_(std::move(peer)) {}

  // Waits for the next try, or throws `unavailable` if none is left.
  void wait_after(const HttpResponse& failure);
  void note_progress() { failures_ = 0; }

  // Repeats `attempt` until it gives something other than a passing fault.
  HttpResponse until_answered(const std::function<HttpResponse()>& attempt);

 private:
  const Fetcher& fetcher_;
  std::string peer_;
  unsigned failures_ = 0;
};

}  // namespace pulsepack

#include "store/rate_limiter.h"

#include <algorithm>

namespace pulsepack {

std::chrono::milliseconds RateLimiter::reserve(std::uint64_t bytes, Clock::time_point now) {
  using std::chrono::milliseconds;
  if (bytes_per_second_ == 0) return {};
  // A little unused time carries over, or every late wake-up would lower the rate.
  constexpr milliseconds kCarriedOver{50};
  const std::chrono::nanoseconds cost(bytes * 1'000'000'000 / bytes_per_second_);
  const std::scoped_lock lock(*mutex_);
  booked_until_ = std::max(booked_until_, now - kCarriedOver) + cost;
  return std::max(milliseconds(0), std::chrono::floor<milliseconds>(booked_until_ - now));
}

}  // namespace pulsepack

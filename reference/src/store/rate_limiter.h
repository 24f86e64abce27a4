// Shares a number of bytes per second among threads.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include "base/process.h"

namespace pulsepack {

class RateLimiter {
 public:
  using Clock = std::chrono::steady_clock;

  // 0: no limit.
  explicit RateLimiter(std::uint64_t bytes_per_second) : bytes_per_second_(bytes_per_second) {}

  // Books the bytes, and returns how long the caller must wait before it moves them.
  std::chrono::milliseconds reserve(std::uint64_t bytes, Clock::time_point now = Clock::now());

 private:
  std::uint64_t bytes_per_second_;
  PerProcess<std::mutex> mutex_;
  Clock::time_point booked_until_ = Clock::time_point::min();
};

}  // namespace pulsepack

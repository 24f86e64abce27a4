// What to measure, and how to time it.
#pragma once

#include <algorithm>
#include <ctime>
#include <functional>
#include <limits>
#include <string>

#include "base/file.h"

namespace pulsepack::bench {

struct Settings {
  fs::path folder;
  unsigned threads = 1;
  unsigned repeats = 3;
  std::size_t last = 0;  // how many of the last checkpoints to use; 0: all
  unsigned tiles = 1;    // how many times each tensor is repeated
  std::string cast;      // a dtype, or empty
};

inline constexpr double kUnmeasured = std::numeric_limits<double>::infinity();

// One thread is timed by the CPU time of the process, so that uploads and downloads count in full.
inline void keep_shortest(double& shortest, unsigned threads, const std::function<void()>& action) {
  const auto now = [&] {
    timespec time{};
    clock_gettime(threads == 1 ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  };
  const double start = now();
  action();
  shortest = std::min(shortest, now() - start);
}

}  // namespace pulsepack::bench

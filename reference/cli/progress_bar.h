// One line on the terminal, with the rate and the time left.
#pragma once

#include <chrono>
#include <mutex>

#include "pulsepack/options.h"

namespace pulsepack::cli {

// Thread-safe.
class ProgressBar {
 public:
  ~ProgressBar() { clear(); }

  static bool can_show();
  void show(const Progress& progress);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  std::mutex mutex_;
  std::string activity_;
  std::uint64_t done_bytes_ = 0;
  Clock::time_point started_;
  Clock::time_point drawn_;
  bool visible_ = false;
};

}  // namespace pulsepack::cli

// The state of `pull --follow` as a file in Prometheus's text format.
#pragma once

#include "pulsepack/pull.h"

namespace pulsepack::cli {

class FollowMetrics {
 public:
  explicit FollowMetrics(std::filesystem::path file) : file_(std::move(file)) {}

  // Replaces the file atomically, so that a collector never reads half of it.
  void write(const FollowStatus& status);

 private:
  std::filesystem::path file_;
  std::chrono::steady_clock::time_point last_current_ = std::chrono::steady_clock::now();
  std::uint64_t failures_ = 0;
};

}  // namespace pulsepack::cli

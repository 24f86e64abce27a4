// The state of `pull --follow` as a file in Prometheus's text format.
#pragma once

#include <mutex>

#include "pulsepack/pull.h"

namespace pulsepack::cli {

class FollowMetrics {
 public:
  explicit FollowMetrics(std::filesystem::path file) : file_(std::move(file)) {}

  // Thread-safe.
  void count(NoticeKind kind);
  // Replaces the file atomically, so that a collector never reads half of it.
  void write(const FollowStatus& status);

 private:
  std::filesystem::path file_;
  std::chrono::steady_clock::time_point last_current_ = std::chrono::steady_clock::now();
  std::uint64_t failures_ = 0;
  std::mutex mutex_;
  // A counter must start at zero for Prometheus to see its first increase.
  std::map<NoticeKind, std::uint64_t> notices_{{NoticeKind::retry, 0}, {NoticeKind::fallback, 0}};
};

}  // namespace pulsepack::cli

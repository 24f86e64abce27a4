// Using a Runtime, with the defaults for what it leaves empty.
#pragma once

#include <chrono>
#include <mutex>

#include "pulsepack/options.h"

namespace pulsepack {

unsigned thread_count(const Runtime& runtime);
void notify(const Runtime& runtime, NoticeKind kind, std::string text, Hints hints = {});
void throw_if_cancelled(const Runtime& runtime);
void fill_random(const Runtime& runtime, MutableByteView out);
std::int64_t unix_time(const Runtime& runtime);
// The same clock, in the unit of file times.
std::int64_t unix_nanoseconds(const Runtime& runtime);
std::filesystem::path scratch_dir(const Runtime& runtime);

// Throws `cancelled` as soon as the caller asks to stop.
void sleep_for(const Runtime& runtime, std::chrono::milliseconds duration);

// Sleeps for a random time that doubles with each `attempt`, counted from 0, up to `longest`.
void back_off(const Runtime& runtime, unsigned attempt, std::chrono::milliseconds longest);

// Reports the time until it is destroyed as one piece of work.
class WorkTimer {
 public:
  WorkTimer(const Runtime& runtime, Phase phase, std::uint64_t bytes = 0)
      : runtime_(runtime), work_{phase, {}, bytes} {}
  WorkTimer(const WorkTimer&) = delete;
  ~WorkTimer() {
    work_.time = std::chrono::steady_clock::now() - start_;
    if (runtime_.on_work) runtime_.on_work(work_);
  }

  void add_bytes(std::uint64_t bytes) { work_.bytes += bytes; }

 private:
  const Runtime& runtime_;
  Work work_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Reports the progress of one activity, and is where a long loop notices cancellation. Thread-safe.
class ProgressMeter {
 public:
  ProgressMeter(const Runtime& runtime, std::string_view activity, std::uint64_t total_bytes)
      : runtime_(runtime), progress_{activity, 0, total_bytes} {}

  void advance(std::uint64_t bytes);

 private:
  const Runtime& runtime_;
  std::mutex mutex_;
  Progress progress_;
};

}  // namespace pulsepack

#include "base/runtime.h"

#include <openssl/rand.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/usable_cores.h"

namespace pulsepack {

unsigned thread_count(const Runtime& runtime) {
  return runtime.threads != 0 ? runtime.threads : usable_cores();
}

void notify(const Runtime& runtime, NoticeKind kind, std::string text, Hints hints) {
  if (runtime.on_notice) runtime.on_notice({kind, std::move(text), std::move(hints)});
}

void throw_if_cancelled(const Runtime& runtime) {
  if (runtime.stop.stop_requested()) fail(ErrorClass::cancelled, "stopped on request");
}

void fill_random(const Runtime& runtime, MutableByteView out) {
  if (runtime.random) {
    runtime.random(out);
  } else if (RAND_bytes(out.data(), static_cast<int>(out.size())) != 1) {
    fail(ErrorClass::io, "the system's random number generator failed");
  }
}

std::int64_t unix_time(const Runtime& runtime) {
  return runtime.unix_time ? runtime.unix_time()
                           : std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
}

std::int64_t unix_nanoseconds(const Runtime& runtime) {
  constexpr std::int64_t kPerSecond = 1'000'000'000;
  if (runtime.unix_time)
    return std::clamp<std::int64_t>(runtime.unix_time(), 0, INT64_MAX / kPerSecond) * kPerSecond;
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::filesystem::path scratch_dir(const Runtime& runtime) {
  if (!runtime.scratch_dir.empty()) return runtime.scratch_dir;
  const char* from_environment = std::getenv("TMPDIR");
  return from_environment != nullptr && *from_environment != '\0' ? from_environment : "/tmp";
}

void sleep_for(const Runtime& runtime, std::chrono::milliseconds duration) {
  if (runtime.sleep) {
    runtime.sleep(duration);
  } else {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, runtime.stop, duration, [] { return false; });
  }
  throw_if_cancelled(runtime);
}

void back_off(const Runtime& runtime, unsigned attempt, std::chrono::milliseconds longest) {
  const auto ceiling = std::min<std::uint64_t>(longest.count(), 50ULL << std::min(attempt, 20U));
  std::array<std::uint8_t, 4> noise{};
  fill_random(runtime, noise);
  const std::uint64_t jitter = load_le<std::uint32_t>(noise.data()) % (ceiling / 2 + 1);
  sleep_for(runtime, std::chrono::milliseconds(ceiling - jitter));
}

void ProgressMeter::advance(std::uint64_t bytes) {
  throw_if_cancelled(runtime_);
  if (!runtime_.on_progress) return;
  const std::scoped_lock lock(mutex_);
  progress_.done_bytes += bytes;
  runtime_.on_progress(progress_);
}

}  // namespace pulsepack

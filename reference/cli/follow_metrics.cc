#include "follow_metrics.h"

#include <fmt/format.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/runtime.h"

namespace pulsepack::cli {

void FollowMetrics::count(NoticeKind kind) {
  const std::scoped_lock lock(mutex_);
  ++notices_[kind];
}

void FollowMetrics::write(const FollowStatus& status) {
  const auto now = std::chrono::steady_clock::now();
  if (status.is_at_head && !status.has_failed) last_current_ = now;
  failures_ += status.has_failed ? 1 : 0;
  std::string text;
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    text += fmt::format("# HELP pulsepack_{0} {1}\n# TYPE pulsepack_{0} {2}\npulsepack_{0} {3}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge", value);
  };
  if (status.step) add("step", "The step that the directory holds.", number_of(*status.step));
  if (status.head) add("head_step", "The head of the store, as last seen.", number_of(*status.head));
  if (status.step && status.head) {
    add("lag_steps", "The head less the step; negative until a rewind is followed.",
        static_cast<std::int64_t>(number_of(*status.head) - number_of(*status.step)));
  }
  add("lag_seconds", "The time since the directory was last known to be at the head.",
      std::chrono::duration<double>(now - last_current_).count());
  add("last_poll_timestamp_seconds", "When the last poll ended.", unix_time({}));
  add("failed_polls_total", "Polls that ended with an error.", failures_);
  text += "# HELP pulsepack_notices_total Notices, by kind.\n# TYPE pulsepack_notices_total counter\n";
  const std::scoped_lock lock(mutex_);
  for (const auto& [kind, total] : notices_)
    text += fmt::format("pulsepack_notices_total{{kind=\"{}\"}} {}\n", name_of(kind), total);
  write_file_atomically(file_, bytes_of(text));
}

}  // namespace pulsepack::cli

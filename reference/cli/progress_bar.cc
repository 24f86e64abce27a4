#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/text.h"
#include "console.h"

namespace pulsepack::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

std::size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

bool ProgressBar::can_show() {
  const char* terminal = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void ProgressBar::show(const Progress& progress) {
  constexpr std::size_t kCells = 20;
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (progress.activity != activity_ || progress.done_bytes <= done_bytes_) started_ = drawn_ = now;
  activity_ = progress.activity;
  done_bytes_ = progress.done_bytes;
  if (now - drawn_ < std::chrono::milliseconds(100) || progress.done_bytes == 0) return;
  drawn_ = now;

  const double seconds = std::chrono::duration<double>(now - started_).count();
  const auto done = static_cast<double>(progress.done_bytes);
  const double share = done / static_cast<double>(std::max(progress.total_bytes, progress.done_bytes));
  const auto left = static_cast<std::uint64_t>(seconds / share - seconds);
  const std::string line =
      fmt::format("{} [{:{}}] {:3.0f}%  {}/s  {}:{:02} left", activity_,
                  std::string(static_cast<std::size_t>(share * kCells), '#'), kCells, 100 * share,
                  format_size(static_cast<std::uint64_t>(done / seconds)), left / 60, left % 60);
  write_to_stderr(fmt::format("{}{}", kEraseLine, line.substr(0, terminal_width() - 1)));
  visible_ = true;
}

void ProgressBar::clear() {
  const std::scoped_lock lock(mutex_);
  if (visible_) write_to_stderr(kEraseLine);
  visible_ = false;
}

}  // namespace pulsepack::cli

// Where a verb's results, notices and progress go.
#pragma once

#include <chrono>
#include <mutex>
#include <nlohmann/json_fwd.hpp>

#include "pulsepack/options.h"

namespace pulsepack::cli {

using Json = nlohmann::ordered_json;

struct ConsoleOptions {
  unsigned threads = 0;
  bool json = false;
  bool quiet = false;
};

// One line on the terminal, with the rate and the time left. Thread-safe.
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

class Console {
 public:
  explicit Console(const ConsoleOptions& options);

  // Stops on SIGINT and SIGTERM, and shows progress and notices.
  const Runtime& runtime() const { return runtime_; }
  bool wants_json() const { return options_.json; }

  // What a verb was asked for: `json` with --json, and otherwise `text`, which gets a final newline.
  void result(const Json& json, std::string_view text);
  // What a verb did. The same, but --quiet drops the text.
  void summary(const Json& json, std::string_view text);
  void notice(const Notice& notice);
  // For --json: a notice with the fields of `more`. Like a summary, it is printed even with --quiet.
  void json_notice(const Notice& notice, const Json& more);

  // For a verb whose standard output carries data.
  void move_results_to_stderr() { results_to_stderr_ = true; }

 private:
  ConsoleOptions options_;
  ProgressBar bar_;
  Runtime runtime_;
  bool results_to_stderr_ = false;
};

// Throws `io` if the bytes cannot be written.
void write_to_stdout(ByteView bytes);
void write_to_stderr(std::string_view text);

// "TEXT; FIRST HINT, or SECOND HINT"
std::string with_hints(std::string_view text, const Hints& hints);

// Prints the error, and returns its exit code.
int report_error(const std::exception_ptr& failure, const ConsoleOptions& options);

// The fields "weights_digest" and "checkpoint_digest".
void add_digests(Json& json, const Digests& digests);
// Null for one that was not checked.
void add_digests(Json& json, const CheckedDigests& digests);

}  // namespace pulsepack::cli

#include "pulsepack/pull.h"

#include <mutex>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/option_values.h"
#include "base/runtime.h"
#include "base/text.h"
#include "console.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

// The state of `pull --follow` as a file in Prometheus's text format.
class FollowMetrics {
 public:
  explicit FollowMetrics(std::filesystem::path file) : file_(std::move(file)) {}

  // Thread-safe.
  void count(NoticeKind kind) {
    const std::scoped_lock lock(mutex_);
    ++notices_[kind];
  }

  // Replaces the file atomically, so that a collector never reads half of it.
  void write(const FollowStatus& status) {
    const auto now = std::chrono::steady_clock::now();
    if (status.is_at_head && !status.has_failed) last_current_ = now;
    failures_ += status.has_failed ? 1 : 0;
    std::string text;
    const auto add = [&](std::string_view name, std::string_view help, auto value) {
      text += fmt::format("# HELP pulsepack_{0} {1}\n# TYPE pulsepack_{0} {2}\npulsepack_{0} {3}\n", name,
                          help, name.ends_with("_total") ? "counter" : "gauge", value);
    };
    if (status.step) add("step", "The step that the directory holds.", number_of(*status.step));
    if (status.head)
      add("head_step", "The head of the store, or the tag's step, as last seen.", number_of(*status.head));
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

 private:
  std::filesystem::path file_;
  std::chrono::steady_clock::time_point last_current_ = std::chrono::steady_clock::now();
  std::uint64_t failures_ = 0;
  std::mutex mutex_;
  // A counter must start at zero for Prometheus to see its first increase.
  std::map<NoticeKind, std::uint64_t> notices_{{NoticeKind::retry, 0}, {NoticeKind::fallback, 0}};
};

std::string describe_pull(const Pulled& pulled) {
  if (!pulled.changed) return "is up to date";
  if (!pulled.before) return "pulled";
  if (pulled.before->manifest == pulled.now.manifest) return "brought back in line with the store";
  return fmt::format("updated from step {}", number_of(pulled.before->step));
}

class PullVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe(
        "Keep a directory at the head, in place",
        "pulsepack pull s3://bucket/run model --trust trainer.pub --follow --on-update ./reload");
    store_.declare(command);
    command.argument("DIR", "A new directory, or one with a kept step; what matches in it is not downloaded",
                     directory_);
    step_.declare(command);
    command.flag("--follow", "Keep polling, through any outage, until SIGINT or SIGTERM", follow_);
    command.option("--tag", "NAME", "Keep to this tag as it moves, and not to the head",
                   [this](const std::string& name) {
                     check_tag_name(name);
                     step_.selector.tag = name;
                   });
    command.option("--interval", "TIME", "Between polls, such as 500ms or 1m (default: 2s)",
                   [this](const std::string& text) {
                     interval_ = parse_duration(text);
                     if (interval_->count() == 0) fail(ErrorClass::usage, "it must be at least 1ms");
                   });
    command.option("--on-update", "COMMAND",
                   "A shell command to run after each update. It gets PULSEPACK_STEP, PULSEPACK_MANIFEST and "
                   "PULSEPACK_PATH",
                   [this](const std::string& text) { options_.on_update = text; });
    command.path_option("--metrics", "FILE", "With --follow, keep the step and lag there for Prometheus",
                        metrics_file_);
    command.path_option("--base", "CHECKPOINT", "Local weights; what matches a kept step is not downloaded",
                        options_.base);
    add_file_choice_options(command, options_.exclude, options_.skip_pruned);
    command.flag("--overwrite", "Take over DIR even if it holds weights that no kept step has",
                 options_.overwrite);
    command.flag("--start-over", "Forget the run, the key and the chain that DIR followed before",
                 options_.start_over);
    add_verify_option(command, options_.verification);
    add_trust_option(command, options_.trust);
    command.forbid_together("--follow", "--step");
    command.forbid_together("--follow", "--manifest");
    command.forbid_together("--tag", "--step");
    command.forbid_together("--tag", "--manifest");
  }

  void run(Console& console) override {
    if (interval_ && !follow_) fail(ErrorClass::usage, "--interval needs --follow");
    if (metrics_file_ && !follow_) fail(ErrorClass::usage, "--metrics needs --follow");
    Runtime runtime = console.runtime();
    std::optional<FollowMetrics> metrics;
    if (metrics_file_) {
      // A file that cannot be written is a mistake to report now, and not at every poll.
      metrics.emplace(*metrics_file_).write({});
      options_.on_poll = [&](const FollowStatus& status) { metrics->write(status); };
      runtime.on_notice = [&](const Notice& notice) {
        metrics->count(notice.kind);
        console.notice(notice);
      };
    }
    options_.on_commit = [&](const Pulled& pulled) { report(console, runtime, pulled); };
    if (follow_) {
      follow(store_.open(runtime), directory_, interval_.value_or(std::chrono::seconds(2)), options_, runtime,
             step_.selector.tag);
    } else if (const Pulled pulled =
                   pull(store_.open(runtime), directory_, step_.selector, options_, runtime);
               !pulled.changed) {
      report(console, runtime, pulled);
    }
  }

 private:
  void report(Console& console, const Runtime& runtime, const Pulled& pulled) const {
    const PulledStep& now = pulled.now;
    for (const std::string& path : now.pruned_files) {
      runtime.on_notice({NoticeKind::left_out, fmt::format("{} was pruned from step {}, and is not pulled",
                                                           quote(path), number_of(now.step))});
    }
    Json json = {{"step", number_of(now.step)},
                 {"manifest", now.manifest.hex()},
                 {"path", directory_},
                 {"changed", pulled.changed},
                 {"previous_step", pulled.before ? Json(number_of(pulled.before->step)) : Json()},
                 {"files", now.files},
                 {"size", now.size},
                 {"from_anchor", pulled.from_anchor},
                 {"deltas", pulled.deltas},
                 {"pruned_files", now.pruned_files}};
    add_digests(json, now.digests);
    console.summary(json,
                    fmt::format("step {}: {} {} ({} in {})", number_of(now.step), escape(directory_),
                                describe_pull(pulled), format_size(now.size), count_of(now.files, "file")));
  }

  StoreArgument store_;
  std::string directory_;
  StepArgument step_;
  bool follow_ = false;
  std::optional<std::chrono::milliseconds> interval_;
  std::optional<std::filesystem::path> metrics_file_;
  PullOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_pull() { return std::make_unique<PullVerb>(); }

}  // namespace pulsepack::cli

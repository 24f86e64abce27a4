#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/option_values.h"
#include "base/text.h"
#include "pulsepack/tags.h"
#include "report/report.h"
#include "report/wording.h"
#include "shared_options.h"
#include "stats/estimates.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

std::vector<std::uint64_t> parse_windows(std::string_view text) {
  std::vector<std::uint64_t> windows;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    windows.push_back(parse_number(text.substr(start, end - start), 1));
    start = end + 1;
  }
  return windows;
}

double parse_seconds(std::string_view text) {
  return std::chrono::duration<double>(parse_duration(text)).count();
}

// Keeps `stats --html OLD NEW`, with the page's name forgotten, from replacing a checkpoint.
void check_page_destination(const fs::path& path) {
  const std::optional<FileStatus> status = status_of(path);
  if (path.has_filename() && !status) return;
  if (status && status->is_regular) {
    if (status->size == 0 || path.extension() == ".html") return;
    std::array<std::uint8_t, 14> start{};
    File::open(path).read_some_at(0, start);
    if (text_of(start) == "<!DOCTYPE html") return;
  }
  fail(ErrorClass::usage, "--html would replace {}, which is not a page; give a name such as report.html",
       quote(path.native()));
}

void write_page(const fs::path& path, const std::string& page) {
  std::error_code error;
  const fs::path resolved = fs::canonical(path, error);
  make_directories(directory_of(path));
  write_file_atomically(error ? path : resolved, bytes_of(page));
}

class StatsVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Measure how much a run changes, and estimate what it costs to sync and to keep",
                     "pulsepack stats s3://bucket/run --lr 3e-6 --bandwidth 400Mbit --html report.html");
    command.argument("STORE", "A store, or the older of two checkpoints", store_.location);
    command.optional_argument("NEW", "The newer of two checkpoints", new_checkpoint_);
    command.path_option("--html", "FILE", "Also write one self-contained page with plots", page_);
    declare_range(command);
    declare_assumptions(command, options_.assumptions);
    add_input_options(command, options_.input);
    add_verify_option(command, options_.verification);
    add_trust_option(command, options_.trust);
    add_network_options(command, store_.network);
  }

  void run(Console& console) override {
    if (page_) check_page_destination(*page_);
    const Stats stats = measure(console.runtime());
    if (page_) write_page(*page_, stats_html(stats));
    const Json json = console.wants_json() ? stats_json(stats) : Json();
    if (page_) {
      console.summary(json, stats_text(stats) + "\n\nThe page is in " + escape(page_->native()));
    } else {
      console.result(json, stats_text(stats));
    }
    for (const StatsWarning& warning : stats.warnings)
      console.notice({NoticeKind::assumed, "warning: " + warning_text(warning)});
  }

 private:
  void declare_range(Command& command) {
    command.option("--from", "N|TAG", "Start at this step, or the next one kept",
                   [this](const std::string& value) { from_ = parse_step_selector(value); });
    command.option("--to", "N|TAG", "End at this step, or the last one kept before it",
                   [this](const std::string& value) { to_ = parse_step_selector(value); });
    checked_option(command, "--over", "K,K...", "Also compare steps that are K apart (default: 2,4,8,16,32)",
                   options_.windows, parse_windows);
  }

  void declare_assumptions(Command& command, Assumptions& assumed) {
    const auto real = [&](const char* name, const char* help, double& to) {
      checked_option(command, name, "X", fmt::format("{} (default: {:g})", help, to), to, parse_real);
    };
    real("--lr", "The run's learning rate", assumed.learning_rate);
    real("--price", "What a GB of storage costs a month", assumed.price_per_gb_month);
    real("--beta1", "Adam's first beta", assumed.beta1);
    real("--beta2", "Adam's second beta", assumed.beta2);
    checked_option(command, "--bandwidth", "RATE", "The link to estimate for (default: 400Mbit)",
                   assumed.bits_per_second, parse_bandwidth);
    checked_option(command, "--step-time", "TIME", "How long a step computes (default: 60s)",
                   assumed.step_seconds, parse_seconds);
  }

  // The library checks each value as soon as it is parsed, so that the error names the flag.
  template <typename Value>
  void checked_option(Command& command, const char* name, const char* type, const std::string& help,
                      Value& to, Value (*parse)(std::string_view)) {
    command.option(name, type, help, [this, &to, parse](const std::string& value) {
      to = parse(value);
      check_stats_options(options_);
    });
  }

  Stats measure(const Runtime& runtime) const {
    if (new_checkpoint_.empty()) {
      if (!options_.input.exclude.empty() || !options_.input.opaque.empty())
        fail(ErrorClass::usage, "--exclude and --opaque are for two checkpoints, not for a store");
      const std::shared_ptr<Store> store = store_.open(runtime);
      StatsOptions options = options_;
      if (from_) options.from = step_number_of(*store, *from_, options.trust);
      if (to_) options.to = step_number_of(*store, *to_, options.trust);
      if (options.from && options.to && *options.from > *options.to)
        fail(ErrorClass::usage, "--from {} is above --to {}", number_of(*options.from),
             number_of(*options.to));
      return store_stats(*store, options, runtime);
    }
    if (from_ || to_ || options_.trust)
      fail(ErrorClass::usage, "--from, --to and --trust are for a store, not for two checkpoints");
    return pair_stats(store_.location, new_checkpoint_, options_, runtime);
  }

  StoreArgument store_;
  std::string new_checkpoint_;
  std::optional<fs::path> page_;
  std::optional<StepSelector> from_;
  std::optional<StepSelector> to_;
  StatsOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_stats() { return std::make_unique<StatsVerb>(); }

}  // namespace pulsepack::cli

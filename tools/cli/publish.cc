#include "pulsepack/publish.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "pulsepack/watch.h"
#include "retention_options.h"
#include "shared_options.h"
#include "values.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

void report_published(Console& console, const Published& step) {
  Json json = {{"step", number_of(step.step)},
               {"manifest", step.manifest.hex()},
               {"size", step.size},
               {"was_there", step.was_there},
               {"delta_size", step.delta_size ? Json(*step.delta_size) : Json()},
               {"anchor_size", step.anchor_size ? Json(*step.anchor_size) : Json()}};
  add_digests(json, step.digests);
  std::string stored;
  if (step.delta_size) stored = "a delta of " + format_size(*step.delta_size);
  if (step.anchor_size)
    stored += fmt::format("{}an anchor of {}", stored.empty() ? "" : " and ", format_size(*step.anchor_size));
  console.summary(json, step.was_there ? fmt::format("step {}: already published", number_of(step.step))
                                       : fmt::format("step {}: {} published as {}", number_of(step.step),
                                                     format_size(step.size), stored));
}

// By the numbers in their names. A mix of numbered and unnumbered names has no order, so it is refused.
void sort_checkpoints(std::vector<std::string>& checkpoints) {
  std::vector<std::pair<std::optional<Step>, std::string>> keyed;
  for (const std::string& path : checkpoints) {
    if (!status_of(path)) fail(ErrorClass::not_found, "there is no checkpoint at {}", quote(path));
    keyed.emplace_back(step_in_name(path), path);
  }
  std::ranges::stable_sort(keyed, {}, [](const auto& entry) { return entry.first; });
  if (!keyed.front().first && keyed.back().first) {
    fail(ErrorClass::usage, "{} has no step number in its name, while {} has; publish it by itself",
         quote(keyed.front().second), quote(keyed.back().second));
  }
  std::ranges::transform(keyed, checkpoints.begin(), [](const auto& entry) { return entry.second; });
}

class PublishVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Add checkpoints to a store, which is created if need be",
                     "pulsepack publish s3://bucket/run output/checkpoint-500 --key trainer.key");
    store_.declare(command);
    command.arguments("CHECKPOINT", "Directories or files; they are published in numeric order",
                      checkpoints_);
    command.option("--step", "N",
                   "The step (default: the number that ends the name, or else the head's plus one)",
                   [&](const std::string& value) { step_.step = Step{parse_number(value)}; });
    command.path_option("--base", "CHECKPOINT",
                        "A local copy of the step before, to save reading it from the store", step_.base);
    command.number_option("--anchor-every",
                          "Also store an anchor at every Nth publish (default: 50; 0: never)",
                          options_.anchor_every);
    command.repeated_option("--meta", "KEY=VALUE", "A note to keep with the step",
                            [&](const std::string& value) {
                              const std::size_t split = value.find('=');
                              if (split == 0 || split == std::string::npos)
                                fail(ErrorClass::usage, "{} is not KEY=VALUE", quote(value));
                              step_.metadata[value.substr(0, split)] = value.substr(split + 1);
                            });
    command.flag("--rewind",
                 "Abandon the steps from this one on, as after a restart from an older checkpoint",
                 step_.rewind);
    command.flag("--prune", "Prune as the run goes, by the --keep options or else by the store's policy",
                 options_.prune);
    add_retention_options(command, options_.retention, default_retention());
    command.flag(
        "--watch",
        "Take CHECKPOINT as a trainer's output folder, and publish what it saves there until stopped",
        watching_);
    command.option("--interval", "TIME", "With --watch: how often to look (default: 500ms)",
                   [&](const std::string& value) { watch_option().interval = parse_duration(value); });
    command.option("--settle", "TIME",
                   "With --watch: how long a whole checkpoint stays unchanged (default: 2s)",
                   [&](const std::string& value) { watch_option().settle = parse_duration(value); });
    command.option("--ready-file", "NAME", "With --watch: a checkpoint is whole once it has this file",
                   [&](const std::string& value) { watch_option().ready_file = value; });
    add_input_options(command, options_.input);
    add_encoding_options(command, options_.encoding);
    add_writer_options(command, options_.writer);
  }

  void run(Console& console) override {
    if (options_.retention && !options_.prune) fail(ErrorClass::usage, "the --keep options need --prune");
    if (has_watch_option_ && !watching_)
      fail(ErrorClass::usage, "--interval, --settle and --ready-file need --watch");
    if (watching_) {
      run_watch(console);
      return;
    }
    if (step_.step && checkpoints_.size() > 1)
      fail(ErrorClass::usage, "--step names one step, but several checkpoints were given");
    if (checkpoints_.size() > 1) sort_checkpoints(checkpoints_);
    Publisher publisher(store_.open(console.runtime()), options_, console.runtime());
    for (const std::string& checkpoint : checkpoints_) {
      report_published(console, publisher.publish(checkpoint, step_));
      step_.base.reset();
    }
    publisher.finish();
  }

 private:
  WatchOptions& watch_option() {
    has_watch_option_ = true;
    return watch_;
  }

  void run_watch(Console& console) {
    if (checkpoints_.size() != 1 || step_.step || step_.base)
      fail(ErrorClass::usage, "--watch takes one folder, and neither --step nor --base");
    watch_.metadata = step_.metadata;
    watch_.rewind = step_.rewind;
    watch_.on_published = [&](const Published& step) { report_published(console, step); };
    watch(store_.open(console.runtime()), checkpoints_.front(), options_, watch_, console.runtime());
  }

  StoreArgument store_;
  std::vector<std::string> checkpoints_;
  PublisherOptions options_;
  StepOptions step_;
  bool watching_ = false;
  bool has_watch_option_ = false;
  WatchOptions watch_;
};

}  // namespace

std::unique_ptr<Verb> make_publish() { return std::make_unique<PublishVerb>(); }

}  // namespace pulsepack::cli

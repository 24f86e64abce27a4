#include "pulsepack/publish.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/option_values.h"
#include "base/runtime.h"
#include "base/text.h"
#include "console.h"
#include "pulsepack/watch.h"
#include "retention_options.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

void report_published(Console& console, const Published& step) {
  Json json = {{"step", number_of(step.step)},
               {"manifest", step.manifest.hex()},
               {"size", step.size},
               {"was_there", step.was_there},
               {"delta_size", step.delta_size ? Json(*step.delta_size) : Json()},
               {"anchor_size", step.anchor_size ? Json(*step.anchor_size) : Json()},
               {"borrowed_size", step.borrowed_size}};
  add_digests(json, step.digests);
  std::string stored;
  if (step.delta_size) stored = "a delta of " + format_size(*step.delta_size);
  if (step.anchor_size)
    stored += fmt::format("{}an anchor of {}", stored.empty() ? "" : " and ", format_size(*step.anchor_size));
  if (step.borrowed_size != 0) stored += " that borrows " + format_size(step.borrowed_size);
  console.summary(json, step.was_there ? fmt::format("step {}: already published", number_of(step.step))
                                       : fmt::format("step {}: {} published as {}", number_of(step.step),
                                                     format_size(step.size), stored));
}

class PublishVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Add checkpoints to a store, which is created if need be",
                     "pulsepack publish s3://bucket/run output/checkpoint-500 --key trainer.key");
    store_.declare(command);
    command.arguments("CHECKPOINT", "Directories, files or a trainer's output folder; they go in by step",
                      checkpoints_);
    command.option("--step", "N", "The step (default: the one in the name, or else the head's plus one)",
                   [&](const std::string& value) { step_.step = Step{parse_number(value)}; });
    command.option("--step-pattern", "REGEX",
                   "Where the step is in a name, as the first group: 'epoch-([0-9]+)'",
                   [&](const std::string& value) { options_.step_pattern = value; });
    command.path_option("--base", "CHECKPOINT",
                        "A local copy of the step before, to save reading it from the store", step_.base);
    command.option(
        "--anchor-every", "N|auto",
        "Also store an anchor when a restore would fetch too much (default: auto), or at every Nth "
        "publish (0: never). The store remembers it",
        [&](const std::string& value) {
          options_.anchors_by_cost = value == "auto";
          if (value != "auto") options_.anchor_every = parse_number(value);
        });
    command.option("--containers", "on|off",
                   "Match tensors in torch.save, DCP and GGUF files (default: on). The store remembers it",
                   [&](const std::string& value) {
                     if (value == "auto") return;  // the same as leaving the option out
                     if (value != "on" && value != "off")
                       fail(ErrorClass::usage, "{} is not on or off", quote(value));
                     options_.containers = value == "on" ? Containers::on : Containers::off;
                   });
    command.option(
        "--keep-sources", "N",
        "Delete all but the newest N checkpoints from the disk, each once it is read back from the store",
        [&](const std::string& value) { options_.keep_sources = parse_number(value); });
    command.flag("--insert", "With --step: add a step below the head, and keep the later ones", step_.insert);
    command.repeated_option("--meta", "KEY=VALUE", "A note to keep with the step",
                            [&](const std::string& value) {
                              const std::size_t split = value.find('=');
                              if (split == 0 || split == std::string::npos)
                                fail(ErrorClass::usage, "{} is not KEY=VALUE", quote(value));
                              step_.metadata[value.substr(0, split)] = value.substr(split + 1);
                            });
    command.flag("--rewind", "Make this one checkpoint the head, and abandon the steps from it on",
                 step_.rewind);
    command.flag("--same-run", "Take checkpoints that look like another run's for this run's",
                 step_.same_run);
    command.flag("--prune", "Prune as the run goes, by the --keep options or else by the store's policy",
                 options_.prune);
    retention_.declare(command);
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
    command.glob_option("--include", "Take back an --exclude that the store remembers", options_.include);
    add_digest_option(command, "For a new store, which keeps it: how weights are hashed (default: sha256)",
                      options_.digest);
    add_encoding_options(command, options_.encoding);
    add_writer_options(command, options_.writer);
    command.option("--origin-step", "N|TAG",
                   "With --origin: the step of that store to build on (default: its head)",
                   [&](const std::string& value) { origin_.step = parse_step_selector(value); });
    add_origin_key_option(command, origin_.key);
    command.flag("--origin-unprotected", "Do not pin that step, although pruning it would break this run",
                 origin_.unprotected);
    command.forbid_together("--origin-key", "--origin-unprotected");
    command.forbid_together("--insert", "--rewind");
    command.forbid_together("--insert", "--watch");
  }

  void run(Console& console) override {
    options_.retention = retention_.value();
    if (options_.retention && !options_.prune) fail(ErrorClass::usage, "the --keep options need --prune");
    if (has_watch_option_ && !watching_)
      fail(ErrorClass::usage, "--interval, --settle and --ready-file need --watch");
    if (step_.step && !options_.step_pattern.empty())
      fail(ErrorClass::usage, "give --step or --step-pattern, not both");
    if (std::vector<std::string>& origins = store_.network.origins; !origins.empty()) {
      // Any others say where that store's own origins are.
      origin_.location = origins.front();
      origins.erase(origins.begin());
      origin_.local_copy = step_.base;
      options_.origin = origin_;
    } else if (origin_.step || origin_.key || origin_.unprotected) {
      fail(ErrorClass::usage, "--origin-step, --origin-key and --origin-unprotected need --origin");
    }
    if (console.wants_json()) {
      options_.on_pruned = [&console](const Pruned& pruned) {
        console.json_notice({NoticeKind::deleted, describe_deletions(pruned)},
                            {{"pruned", pruned_json(pruned, false)}});
      };
    }
    if (watching_) {
      run_watch(console);
      return;
    }
    Publisher publisher(store_.open(console.runtime()), options_, console.runtime());
    publisher.publish_all(std::vector<fs::path>(checkpoints_.begin(), checkpoints_.end()), step_,
                          [&](const Published& step) { report_published(console, step); });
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
    watch_.same_run = step_.same_run;
    bool can_print = true;
    watch_.on_published = [&](const Published& step) {
      try {
        if (can_print) report_published(console, step);
      } catch (const Error& error) {
        // The run matters more than its log.
        can_print = false;
        notify(console.runtime(), NoticeKind::fallback,
               fmt::format("{}; steps are still published", error.what()));
      }
    };
    // The watcher still needs the store after a signal.
    Runtime unstoppable = console.runtime();
    unstoppable.stop = {};
    watch(store_.open(unstoppable), checkpoints_.front(), options_, watch_, console.runtime());
  }

  StoreArgument store_;
  RetentionOptions retention_;
  std::vector<std::string> checkpoints_;
  PublisherOptions options_;
  OriginOptions origin_;
  StepOptions step_;
  bool watching_ = false;
  bool has_watch_option_ = false;
  WatchOptions watch_;
};

}  // namespace

std::unique_ptr<Verb> make_publish() { return std::make_unique<PublishVerb>(); }

}  // namespace pulsepack::cli

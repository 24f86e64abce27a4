#include "pulsepack/prune.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "retention_options.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

std::string pruned_text(const Pruned& pruned, bool dry_run) {
  std::string text;
  const auto say = [&](bool applies, std::string_view done, std::string_view to_do, const std::string& what) {
    if (applies) text += fmt::format("{}{} {}\n", dry_run ? "would " : "", dry_run ? to_do : done, what);
  };
  const auto orphans = [](const ObjectTally& tally) {
    return fmt::format("{} of {}", count_of(tally.count, "orphan"), format_size(tally.size));
  };
  for (const std::string& what : list_deletions(pruned)) say(true, "dropped", "drop", what);
  say(pruned.new_anchors != 0, "added", "add", count_of(pruned.new_anchors, "anchor"));
  say(pruned.new_deltas != 0, "added", "add", count_of(pruned.new_deltas, "bridging delta"));
  say(pruned.orphans.count != 0, "swept", "sweep", orphans(pruned.orphans));
  say(pruned.recent_orphans.count != 0, "left", "leave",
      orphans(pruned.recent_orphans) + " that a writer may still need; pass --idle if none is running");
  say(true, "kept", "keep", count_of(pruned.kept_steps, "step"));
  const std::int64_t freed = freed_size(pruned);
  say(freed >= 0, "freed", "free", format_size(freed));
  say(freed < 0, "used", "use", format_size(-freed) + " more");
  text.pop_back();
  return text;
}

class PruneVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Drop old steps and files, by the --keep options or else by the store's policy",
                     "pulsepack prune s3://bucket/run --keep-steps 100 --keep-anchors 10 --dry-run");
    store_.declare(command);
    retention_.declare(command);
    command.flag("--orphans", "Also delete what failed and killed uploads left long ago", orphans_);
    command.flag("--idle", "With --orphans: no writer is running, so delete recent ones too", idle_);
    command.flag("--dry-run", "Print what would go and the bytes freed, and change nothing",
                 options_.dry_run);
    add_encoding_options(command, options_.encoding);
    add_writer_options(command, options_.writer);
  }

  void run(Console& console) override {
    options_.retention = retention_.value();
    if (idle_ && !orphans_) fail(ErrorClass::usage, "--idle has no effect without --orphans");
    if (orphans_) options_.sweep = idle_ ? Sweep::all_orphans : Sweep::old_orphans;
    const Pruned pruned = prune(*store_.open(console.runtime()), options_, console.runtime());
    const auto print = options_.dry_run ? &Console::result : &Console::summary;
    (console.*print)(pruned_json(pruned, options_.dry_run), pruned_text(pruned, options_.dry_run));
  }

 private:
  StoreArgument store_;
  RetentionOptions retention_;
  PruneOptions options_;
  bool orphans_ = false;
  bool idle_ = false;
};

}  // namespace

std::unique_ptr<Verb> make_prune() { return std::make_unique<PruneVerb>(); }

}  // namespace pulsepack::cli

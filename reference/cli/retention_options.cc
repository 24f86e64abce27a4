#include "retention_options.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/option_values.h"
#include "base/text.h"

namespace pulsepack::cli {

void RetentionOptions::declare(Command& command) {
  const auto policy = [this]() -> Retention& { return rules_ ? *rules_ : rules_.emplace(); };
  const auto add_count = [&](const std::string& name, const std::string& help, std::uint64_t Retention::*rule,
                             std::uint64_t lowest) {
    command.option(name, "N", help,
                   [=](const std::string& value) { policy().*rule = parse_number(value, lowest); });
  };
  add_count("--keep-steps", "Keep the last N steps", &Retention::keep_steps, 1);
  add_count("--keep-anchors", "Keep the last N anchors, and their steps", &Retention::keep_anchors, 0);
  add_count("--keep-every", "Keep the steps that N divides", &Retention::keep_every, 1);
  command.repeated_option(
      "--keep-files", "GLOB=N[,every=M]",
      "Keep the files that match in only the last N steps, those that M divides, and tagged ones",
      [=](std::string value) {
        constexpr std::string_view kEvery = ",every=";
        std::uint64_t keep_every = 0;
        if (const std::size_t at = value.rfind(kEvery); at != std::string::npos) {
          keep_every = parse_number(value.substr(at + kEvery.size()), 1);
          value.resize(at);
        }
        const std::size_t split = value.rfind('=');
        if (split == 0 || split == std::string::npos)
          fail(ErrorClass::usage, "{} is not GLOB=N, such as optimizer.pt=2", quote(value));
        policy().files.push_back(
            {value.substr(0, split), parse_number(value.substr(split + 1), 1), keep_every});
      });
  command.flag("--drop-milestones",
               "Give up the stored policy's --keep-every and every=, and let final models go",
               drop_milestones_);
}

std::optional<Retention> RetentionOptions::value() const {
  if (!drop_milestones_) return rules_;
  Retention rules = rules_.value_or(Retention{});
  rules.drop_milestones = true;
  return rules;
}

std::int64_t freed_size(const Pruned& pruned) {
  return static_cast<std::int64_t>(pruned.deleted.size + pruned.orphans.size - pruned.written.size);
}

Json pruned_json(const Pruned& pruned, bool dry_run) {
  Json files = Json::array();
  for (const auto& [step, paths] : pruned.dropped_files) files.push_back({{"step", step}, {"paths", paths}});
  return {{"dry_run", dry_run},
          {"dropped_steps", pruned.dropped_steps},
          {"dropped_abandoned_steps", pruned.dropped_abandoned_steps},
          {"trimmed_steps", pruned.trimmed_steps},
          {"dropped_files", files},
          {"kept_steps", pruned.kept_steps},
          {"dropped_anchors", pruned.dropped_anchors},
          {"new_anchors", pruned.new_anchors},
          {"new_deltas", pruned.new_deltas},
          {"deleted_objects", pruned.deleted.count},
          {"deleted_size", pruned.deleted.size},
          {"written_size", pruned.written.size},
          {"orphans", pruned.orphans.count},
          {"orphan_size", pruned.orphans.size},
          {"recent_orphans", pruned.recent_orphans.count},
          {"recent_orphan_size", pruned.recent_orphans.size},
          {"freed_size", freed_size(pruned)}};
}

}  // namespace pulsepack::cli

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/option_values.h"
#include "base/text.h"
#include "console.h"
#include "format/origin.h"
#include "pulsepack/history.h"
#include "report/origin_json.h"
#include "report/wording.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

std::string format_time(std::int64_t seconds) {
  const std::time_t time = seconds;
  std::tm utc{};
  std::array<char, 64> text{};
  if (seconds == 0 || ::gmtime_r(&time, &utc) == nullptr) return "-";
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &utc)};
}

Json kept_step_json(const KeptStep& step) {
  Json json = {{"step", number_of(step.step)},
               {"manifest", step.manifest.hex()},
               {"size", step.size},
               {"published_at", step.published_at},
               {"abandoned", step.abandoned},
               {"pruned_files", step.pruned_files},
               {"anchor_size", step.anchor_size ? Json(*step.anchor_size) : Json()},
               {"borrowed_size", step.borrowed_size},
               {"deltas", Json::array()},
               {"metadata", step.metadata},
               {"tags", step.tags},
               {"only_in_mirror", step.only_in_mirror},
               {"in_doubt", step.in_doubt},
               {"is_final", step.is_final}};
  for (const KeptDelta& delta : step.deltas)
    json["deltas"].push_back({{"base", number_of(delta.base)}, {"size", delta.size}});
  add_digests(json, step.digests);
  return json;
}

DigestScheme scheme_of(const History& history) { return history.steps.back().digests.checkpoint.scheme(); }

Json settings_json(const History& history) {
  const StoreSettings& settings = history.settings;
  return {{"bucket", settings.bucket},
          {"exclude", settings.exclude},
          {"anchor_every", settings.anchor_every ? Json(*settings.anchor_every) : Json("auto")},
          {"containers", !settings.plain_containers},
          {"digest", name_of(scheme_of(history))}};
}

std::string policy_as_flags(const Retention& retention) {
  std::string text;
  if (retention.keep_steps != 0) text += fmt::format(" --keep-steps {}", retention.keep_steps);
  if (retention.keep_anchors != 0) text += fmt::format(" --keep-anchors {}", retention.keep_anchors);
  if (retention.keep_every != 0) text += fmt::format(" --keep-every {}", retention.keep_every);
  for (const FileRetention& rule : retention.files) {
    const std::string every = rule.keep_every == 0 ? "" : fmt::format(",every={}", rule.keep_every);
    text += " --keep-files " + quote(fmt::format("{}={}{}", rule.glob, rule.keep_steps, every));
  }
  return text.empty() ? "no rule" : text.substr(1);
}

// A line each for the remembered settings, the origin and the policy, where the store has them.
std::string settings_text(const History& history) {
  const StoreSettings& settings = history.settings;
  std::string text;
  for (const auto& [name, value] : settings.bucket)
    text += fmt::format(" {}={}", escape(name), escape(value));
  for (const std::string& glob : settings.exclude) text += " --exclude " + quote(glob);
  if (settings.anchor_every) text += fmt::format(" --anchor-every {}", *settings.anchor_every);
  if (settings.plain_containers) text += " --containers off";
  if (scheme_of(history) != DigestScheme::sha256)
    text += fmt::format(" --digest {}", name_of(scheme_of(history)));
  if (!text.empty()) text = fmt::format("written with{}\n", text);
  if (const std::optional<Origin>& origin = history.origin) {
    text += fmt::format(
        "origin: {}{}\n", describe_origin(*origin),
        origin->is_on_hub() || !origin->pin.empty() ? "" : ", which is not protected from pruning");
  }
  if (history.retention) text += fmt::format("pruned by {}\n", policy_as_flags(*history.retention));
  return text;
}

Json retention_json(const std::optional<Retention>& retention) {
  if (!retention) return nullptr;
  Json files = Json::array();
  for (const FileRetention& rule : retention->files)
    files.push_back({{"glob", rule.glob}, {"keep_steps", rule.keep_steps}, {"keep_every", rule.keep_every}});
  return {{"keep_steps", retention->keep_steps},
          {"keep_anchors", retention->keep_anchors},
          {"keep_every", retention->keep_every},
          {"files", files}};
}

Json history_json(const History& history) {
  Json json = {{"run", history.run.hex()},
               {"epoch", history.epoch},
               {"generation", history.generation},
               {"keys", Json::array()},
               {"head", number_of(history.steps.back().step)},
               {"settings", settings_json(history)},
               {"retention", retention_json(history.retention)},
               {"origin", origin_json(history.origin)},
               {"steps", Json::array()}};
  for (const PublicKey& key : history.keys) json["keys"].push_back(key.hex());
  for (const KeptStep& step : history.steps) json["steps"].push_back(kept_step_json(step));
  return json;
}

std::vector<std::string> kept_step_row(const KeptStep& step, std::size_t hash_digits) {
  std::string deltas;
  for (const KeptDelta& delta : step.deltas) {
    deltas += fmt::format("{}{} from {}", deltas.empty() ? "" : ", ", format_size(delta.size),
                          number_of(delta.base));
  }
  std::string notes = step.abandoned ? "(abandoned) " : "";
  if (step.in_doubt) notes += "(in doubt) ";
  if (step.is_final) notes += "(final model) ";
  if (step.only_in_mirror)
    notes += step.abandoned ? "(only in this mirror) " : "(only in this mirror, and may be abandoned) ";
  if (step.borrowed_size != 0) notes += fmt::format("(borrows {}) ", format_size(step.borrowed_size));
  for (const std::string& tag : step.tags) notes += is_pin_name(tag) ? "" : fmt::format("[{}] ", tag);
  if (const auto pins = std::ranges::count_if(step.tags, is_pin_name); pins != 0)
    notes += fmt::format("(kept for {}) ", count_of(pins, "fork"));
  if (step.pruned_files != 0) notes += fmt::format("({} pruned) ", count_of(step.pruned_files, "file"));
  for (const auto& [key, value] : step.metadata) notes += fmt::format("{}={} ", escape(key), escape(value));
  return {std::to_string(number_of(step.step)),
          step.manifest.hex().substr(0, hash_digits),
          format_time(step.published_at),
          format_size(step.size),
          step.anchor_size ? format_size(*step.anchor_size) : "-",
          deltas.empty() ? "-" : deltas,
          notes};
}

class LogVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("List the steps that a store keeps", "pulsepack log s3://bucket/run --last 10");
    store_.declare(command);
    command.option("--last", "N", "List only the newest N steps",
                   [&](const std::string& value) { options_.last = parse_number(value); });
    command.flag("--long", "Print whole manifest hashes", long_);
    add_trust_option(command, options_.trust);
  }

  void run(Console& console) override {
    const History history = read_history(*store_.open(console.runtime()), options_, console.runtime());
    std::vector<std::vector<std::string>> rows = {
        {"step", "manifest", "published (UTC)", "size", "anchor", "deltas", "notes"}};
    for (const KeptStep& step : history.steps) rows.push_back(kept_step_row(step, long_ ? 64 : 12));
    console.result(history_json(history),
                   fmt::format("run {}, generation {}, {}\n{}{}", history.run.hex(), history.generation,
                               history.keys.empty() ? "not signed" : "signed by " + history.keys.back().hex(),
                               settings_text(history), format_table(rows)));
  }

 private:
  StoreArgument store_;
  HistoryOptions options_;
  bool long_ = false;
};

}  // namespace

std::unique_ptr<Verb> make_log() { return std::make_unique<LogVerb>(); }

}  // namespace pulsepack::cli

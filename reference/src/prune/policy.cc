#include "prune/policy.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "format/limits.h"

namespace pulsepack {

void check_retention(const Retention& retention) {
  for (const FileRetention& rule : retention.files) {
    if (rule.glob.empty() || rule.glob.size() > limits::kPathSize || !is_utf8(rule.glob)) {
      fail(ErrorClass::usage, "the glob {} must be 1 to {} bytes of UTF-8", quote(rule.glob),
           limits::kPathSize);
    }
  }
  if (retention.drop_milestones && !drops_steps(retention) && retention.files.empty())
    fail(ErrorClass::usage, "--drop-milestones needs a rule that says what to keep, such as --keep-steps");
}

bool drops_steps(const Retention& retention) {
  return retention.keep_steps != 0 || retention.keep_anchors != 0 || retention.keep_every != 0;
}

Retention with_milestones(Retention given, const std::optional<Retention>& stored) {
  if (std::exchange(given.drop_milestones, false) || !stored) return given;
  std::uint64_t every = stored->keep_every;
  for (const FileRetention& old : stored->files) {
    const auto same = std::ranges::find(given.files, old.glob, &FileRetention::glob);
    if (same == given.files.end()) {
      if (every == 0) every = old.keep_every;
    } else if (same->keep_every == 0 && same->keep_steps != 0) {
      same->keep_every = old.keep_every;
    }
  }
  if (drops_steps(given) && given.keep_every == 0) given.keep_every = every;
  return given;
}

std::optional<Retention> policy_without_rules(const ChainView* view) {
  if (view == nullptr) return default_retention();
  const Chain& chain = view->chain();
  if (chain.retention) return chain.retention;
  // Recovering a chain can lose its policy.
  if (chain.pruned || chain.epoch != 0 ||
      view->search([](const StepRecord& record) { return !record.dropped_files.empty(); }))
    return std::nullopt;
  return default_retention();
}

std::string describe_policy(const Retention& retention) {
  std::string text;
  const auto add = [&](std::string_view option, std::uint64_t count) {
    if (count != 0) text += fmt::format(" {} {}", option, count);
  };
  add("--keep-steps", retention.keep_steps);
  add("--keep-anchors", retention.keep_anchors);
  add("--keep-every", retention.keep_every);
  for (const FileRetention& rule : retention.files) {
    const std::string every = rule.keep_every == 0 ? "" : fmt::format(",every={}", rule.keep_every);
    text += " --keep-files " + quote(fmt::format("{}={}{}", rule.glob, rule.keep_steps, every));
  }
  return text.empty() ? "no rule" : text.substr(1);
}

}  // namespace pulsepack

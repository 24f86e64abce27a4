#include "prune/policy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "format/limits.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

std::string the_last(std::uint64_t count, std::string_view noun) {
  return count <= 1 ? fmt::format("the last {}", noun) : fmt::format("the last {} {}s", count, noun);
}

}  // namespace

void check_retention(const Retention& retention) {
  for (const FileRetention& rule : retention.files) {
    if (rule.glob.empty() || rule.glob.size() > limits::kPathSize || !is_utf8(rule.glob)) {
      fail(ErrorClass::usage, "the glob {} must be 1 to {} bytes of UTF-8", quote(rule.glob),
           limits::kPathSize);
    }
  }
  if (retention.drop_milestones && !drops_steps(retention) && retention.files.empty())
    fail(ErrorClass::usage, {Advice::give_retention}, "the milestones can be given up only with a new rule");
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
  std::vector<std::string> rules;
  if (!drops_steps(retention)) rules.emplace_back("every step");
  if (retention.keep_steps != 0) rules.push_back(the_last(retention.keep_steps, "step"));
  if (retention.keep_anchors != 0) rules.push_back(the_last(retention.keep_anchors, "anchor"));
  if (retention.keep_every != 0)
    rules.push_back(fmt::format("the steps that {} divides", retention.keep_every));
  for (const FileRetention& rule : retention.files) {
    if (rule.keep_steps == 0 && rule.keep_every == 0) continue;
    rules.push_back(fmt::format("{} in {}", quote(rule.glob), the_last(rule.keep_steps, "step")));
    if (rule.keep_every != 0) rules.back() += fmt::format(" and those that {} divides", rule.keep_every);
  }
  return fmt::format("{}", fmt::join(rules, ", "));
}

}  // namespace pulsepack

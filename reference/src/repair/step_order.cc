#include "repair/step_order.h"

#include <algorithm>
#include <map>
#include <utility>

namespace pulsepack {

void StepOrder::add(const OrderedStep& step, const std::optional<Digest>& parent) {
  const auto found = std::find_if(steps_.rbegin(), steps_.rend(), [&](const OrderedStep& other) {
    return other.manifest == parent && other.step < step.step;
  });
  const bool has_parent = found != steps_.rend();
  if (steps_.empty() || (has_parent ? found == steps_.rbegin() : steps_.back().step < step.step))
    return steps_.push_back(step);
  is_guess_ = true;
  // The parent was the last live step below this one, so any between the two had been abandoned.
  const auto next_live = std::ranges::find_if(steps_, [&](const OrderedStep& other) {
    return !other.abandoned && (has_parent ? other.step > found->step : other.step >= step.step);
  });
  if (next_live != steps_.end() && next_live->step > step.step && !(has_parent && found->abandoned)) {
    steps_.insert(next_live, step);
    return;
  }
  if (has_parent) {
    go_back_to(steps_.rend() - found - 1);
  } else {
    for (auto later = next_live; later != steps_.end(); ++later) later->abandoned = true;
  }
  steps_.push_back(step);
}

void StepOrder::go_back_to(std::size_t index) {
  is_guess_ = true;
  for (std::size_t i = index + 1; i < steps_.size(); ++i) steps_[i].abandoned = true;
  const bool was_live = !std::exchange(steps_[index].abandoned, false);
  Step next = steps_[index].step;
  while (!was_live && index-- > 0) {
    OrderedStep& step = steps_[index];
    if (step.step < next && !step.abandoned) return;
    step.abandoned = step.step >= next;
    if (!step.abandoned) next = step.step;
  }
}

void StepOrder::merge_older(const StepOrder& older) {
  is_guess_ = is_guess_ || older.is_guess_;
  std::vector<Step> highest_so_far;
  for (const OrderedStep& step : steps_)
    highest_so_far.push_back(highest_so_far.empty() ? step.step : std::max(step.step, highest_so_far.back()));
  // Each step goes before the first one with a number at least as high, and after its own base. Edges never
  // lead to a lower number, so it then precedes all steps that build on it.
  std::map<std::optional<Digest>, std::size_t> after;
  for (std::size_t i = 0; i < steps_.size(); ++i) after[steps_[i].manifest] = i + 1;
  std::vector<std::vector<OrderedStep>> before(steps_.size());
  for (const OrderedStep& step : older.steps_) {
    const std::size_t by_number =
        std::ranges::lower_bound(highest_so_far, step.step) - highest_so_far.begin();
    const std::size_t place = std::min(std::max(by_number, after[step.base]), steps_.size() - 1);
    after[step.manifest] = place;
    before[place].push_back(step);
  }
  std::vector<OrderedStep> merged;
  std::optional<Step> last_live;
  std::size_t next_live = 0;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    while (next_live < i || steps_[next_live].abandoned) ++next_live;
    for (OrderedStep& step : before[i]) {
      step.abandoned = step.abandoned || step.step <= last_live || step.step >= steps_[next_live].step;
      is_guess_ = is_guess_ || step.abandoned;
      if (!step.abandoned) last_live = step.step;
      merged.push_back(step);
    }
    if (!steps_[i].abandoned) last_live = steps_[i].step;
    merged.push_back(steps_[i]);
  }
  steps_ = std::move(merged);
}

}  // namespace pulsepack

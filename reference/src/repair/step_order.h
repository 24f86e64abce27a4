// Works out the order of a lost chain's records, and which were abandoned (spec/mirrors.md).
#pragma once

#include <vector>

#include "format/object.h"

namespace pulsepack {

struct OrderedStep {
  Digest manifest;
  Step step{};
  bool abandoned = false;
  std::optional<Digest> base;  // of its oldest edge; only merge_older() needs it
};

class StepOrder {
 public:
  explicit StepOrder(std::vector<OrderedStep> known = {}) : steps_(std::move(known)) {}

  const std::vector<OrderedStep>& steps() const { return steps_; }
  // Whether a rewind or an insert had to be inferred.
  bool is_guess() const { return is_guess_; }

  // Replays the commit of a later step. Without evidence of a rewind, one below the head is an insert.
  void add(const OrderedStep& step, const std::optional<Digest>& parent);
  // Adds steps that were committed before the known order was recorded. The known steps stay as they are.
  void merge_older(const StepOrder& older);
  // Makes the step at `index` live with those that led up to it, and abandons all others.
  void go_back_to(std::size_t index);

 private:
  std::vector<OrderedStep> steps_;
  bool is_guess_ = false;
};

}  // namespace pulsepack

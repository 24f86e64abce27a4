// A small run whose steps are added in every way, and a line of text that says what its chain holds.
#pragma once

#include "checkpoint/local_checkpoint.h"
#include "publish/step_publisher.h"
#include "pulsepack/history.h"
#include "pulsepack/rewind.h"
#include "pulsepack/tags.h"
#include "runs/fixture.h"

namespace pulsepack::test {

class EditingRun : public TestRun {
 public:
  static Tree content(std::uint64_t step, unsigned variant = 0) {
    return {{"model.bin", random_bytes(300, 1)}, {"optimizer.pt", random_bytes(100, step * 10 + variant)}};
  }

  // Appends or inserts.
  void add(std::initializer_list<std::uint64_t> steps) {
    for (const std::uint64_t step : steps) publish(step, content(step), {.insert = true});
  }

  Published replace(std::uint64_t step, unsigned variant, const SaveNote& note = {}) {
    LocalCheckpoint checkpoint(save(content(step, variant)));
    return StepPublisher(store, options, runtime)
        .publish(checkpoint, {.step = Step{step}}, {}, {.save = note, .replaces = true});
  }

  void tag(const std::string& name, std::uint64_t step) {
    set_tag(*store, name, {Step{step}}, options.writer);
  }
  void go_back(const StepSelector& step) { rewind(*store, step, options.writer, runtime); }
  ChainView view() const { return ChainView::load(Repository(*store), std::nullopt); }

  // Such as "1 (2) 2:best", where the first step 2 is abandoned.
  std::string steps() const {
    std::string text;
    for (const KeptStep& step : read_history(*store).steps) {
      const std::string number = std::to_string(number_of(step.step));
      text += (text.empty() ? "" : " ") + (step.abandoned ? "(" + number + ")" : number);
      for (const std::string& name : step.tags) text += ":" + name;
    }
    return text;
  }
};

}  // namespace pulsepack::test

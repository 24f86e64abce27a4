#include "pulsepack/rewind.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class RewindVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Make an earlier step the head, and abandon the steps after it",
                     "pulsepack rewind s3://bucket/run --step 500 --key trainer.key");
    store_.declare(command);
    step_.declare(command, "The step to go back to");
    add_writer_options(command, writer_);
  }

  void run(Console& console) override {
    if (!step_.is_given) fail(ErrorClass::usage, "say which step to go back to, with --step or --manifest");
    const std::shared_ptr<Store> store = store_.open(console.runtime());
    const Rewound rewound = rewind(*store, step_.selector, writer_, console.runtime());
    const std::uint64_t step = number_of(rewound.step);
    Json json = {{"step", step},
                 {"manifest", rewound.manifest.hex()},
                 {"was_head", rewound.was_head},
                 {"abandoned", rewound.abandoned}};
    add_digests(json, rewound.digests);
    console.summary(json, rewound.was_head ? fmt::format("step {} is the head already", step)
                                           : fmt::format("step {} is the head; abandoned {}", step,
                                                         count_of(rewound.abandoned.size(), "later step")));
  }

 private:
  StoreArgument store_;
  StepArgument step_;
  WriterOptions writer_;
};

}  // namespace

std::unique_ptr<Verb> make_rewind() { return std::make_unique<RewindVerb>(); }

}  // namespace pulsepack::cli

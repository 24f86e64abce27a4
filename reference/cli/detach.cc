#include "pulsepack/detach.h"

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "report/origin_json.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class DetachVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Store what a fork borrows from its origin, so that it stands alone",
                     "pulsepack detach s3://lab/sweep/7 --key trainer.key");
    store_.declare(command);
    command.path_option("--base", "CHECKPOINT", "A local copy of the origin's weights", options_.base);
    add_encoding_options(command, options_.encoding);
    add_writer_options(command, options_.writer);
    add_origin_key_option(command, options_.origin_key);
  }

  void run(Console& console) override {
    const Detached detached = detach(*store_.open(console.runtime()), options_, console.runtime());
    console.summary({{"origin", origin_json(detached.origin)},
                     {"written_size", detached.size},
                     {"removed_pin", detached.removed_pin}},
                    !detached.origin
                        ? "the store stands alone already"
                        : fmt::format("stored {}; the run no longer needs {}{}", format_size(detached.size),
                                      describe_origin(*detached.origin),
                                      detached.removed_pin ? ", and its pin there is gone" : ""));
  }

 private:
  StoreArgument store_;
  DetachOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_detach() { return std::make_unique<DetachVerb>(); }

}  // namespace pulsepack::cli

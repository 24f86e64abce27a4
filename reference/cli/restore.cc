#include "pulsepack/restore.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class RestoreVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Write one step into a new directory",
                     "pulsepack restore s3://bucket/run model --step 500 --trust trainer.pub");
    store_.declare(command);
    command.argument("OUT_DIR", "A directory that is absent or empty", out_);
    step_.declare(command);
    command.path_option("--base", "CHECKPOINT", "Local weights; what matches a kept step is not downloaded",
                        options_.base);
    command.glob_option("--tensors", "Write only the tensors that match, and no other files",
                        options_.tensors);
    command.glob_option("--include", "Write only the files that match, unless they are excluded",
                        options_.include);
    add_file_choice_options(command, options_.exclude, options_.skip_pruned);
    add_verify_option(command, options_.verification);
    add_trust_option(command, options_.trust);
  }

  void run(Console& console) override {
    options_.step = step_.selector;
    const Restored restored = restore(*store_.open(console.runtime()), out_, options_, console.runtime());
    for (const std::string& path : restored.pruned_files) {
      console.notice({NoticeKind::left_out, fmt::format("{} was pruned from step {}, and is not restored",
                                                        quote(path), number_of(restored.step))});
    }
    Json json = {{"step", number_of(restored.step)},
                 {"manifest", restored.manifest.hex()},
                 {"path", out_},
                 {"files", restored.files},
                 {"size", restored.size},
                 {"deltas", restored.deltas},
                 {"pruned_files", restored.pruned_files}};
    add_digests(json, restored.digests);
    console.summary(json,
                    fmt::format("step {}: {} in {} restored to {}", number_of(restored.step),
                                format_size(restored.size), count_of(restored.files, "file"), escape(out_)));
  }

 private:
  StoreArgument store_;
  std::string out_;
  StepArgument step_;
  RestoreOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_restore() { return std::make_unique<RestoreVerb>(); }

}  // namespace pulsepack::cli

#include "pulsepack/copy.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class CopyVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Make a mirror of a store, or bring one up to date",
                     "pulsepack copy s3://bucket/run /backup/run --trust trainer.pub");
    command.argument("SOURCE", "Any store, an http(s) URL included", source_);
    command.argument("DESTINATION", "A directory or a bucket: new, or an earlier copy", destination_);
    command.flag("--delete",
                 "Then remove from the destination the steps and files that the source has pruned",
                 options_.delete_dropped);
    add_trust_option(command, options_.trust);
    add_single_writer_option(command, options_.single_writer);
    add_network_options(command, network_);
  }

  void run(Console& console) override {
    const Runtime& runtime = console.runtime();
    const Copied copied = copy_store(*open_store(source_, network_, runtime),
                                     *open_store(destination_, network_, runtime), options_, runtime);
    std::string text = fmt::format("step {}: ", number_of(copied.head));
    text += copied.was_current ? "the mirror was current"
                               : fmt::format("copied {} in {}", format_size(copied.size),
                                             count_of(copied.objects, "object"));
    if (copied.mended_objects != 0)
      text += fmt::format(", of which the mirror had lost {}", copied.mended_objects);
    if (options_.delete_dropped) {
      text += fmt::format("; deleted {} in {}", format_size(copied.deleted_size),
                          count_of(copied.deleted_objects, "object"));
    }
    if (const std::vector<Step>& steps = copied.deleted_steps; !steps.empty()) {
      text += fmt::format(", with {} from {} to {}", count_of(steps.size(), "step"), number_of(steps.front()),
                          number_of(steps.back()));
    }
    console.summary({{"head", number_of(copied.head)},
                     {"generation", copied.generation},
                     {"was_current", copied.was_current},
                     {"objects", copied.objects},
                     {"size", copied.size},
                     {"deleted_objects", copied.deleted_objects},
                     {"deleted_size", copied.deleted_size},
                     {"deleted_steps", copied.deleted_steps},
                     {"mended_objects", copied.mended_objects}},
                    text);
  }

 private:
  std::string source_;
  std::string destination_;
  NetworkOptions network_;
  CopyOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_copy() { return std::make_unique<CopyVerb>(); }

}  // namespace pulsepack::cli

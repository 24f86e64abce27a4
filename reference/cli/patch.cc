#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "delta_io.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class PatchVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Apply a delta file to a checkpoint, into a new one",
                     "pulsepack patch checkpoint-500 501.delta -o checkpoint-501");
    command.argument("OLD", "The checkpoint that the delta was made from", old_);
    command.argument("DELTA", "The delta file, or - for standard input", delta_);
    command.required_option("-o,--output", "NEW", "The file, or the absent or empty directory, to write",
                            output_);
    add_verify_option(command, options_.verification);
    add_trust_option(command, options_.trust);
  }

  void run(Console& console) override {
    if (output_ == "-")
      fail(ErrorClass::usage, "the result is verified before it is shown, so it cannot go to a pipe");
    const ByteSource source = open_stream(delta_, console.runtime());
    DeltaSummary summary;
    try {
      summary = patch(old_, source, output_, options_, console.runtime());
    } catch (const Error& error) {
      fail_because(error, {}, "cannot apply the delta {}: {}", quote(delta_), error.what());
    }
    console.summary(delta_summary_json(summary, output_),
                    fmt::format("{} written to {}", format_size(summary.size), escape(output_)));
  }

 private:
  std::string old_;
  std::string delta_;
  std::string output_;
  PatchOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_patch() { return std::make_unique<PatchVerb>(); }

}  // namespace pulsepack::cli

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "delta_io.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class DiffVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Write a delta file between two checkpoints",
                     "pulsepack diff checkpoint-500 checkpoint-501 -o 501.delta");
    command.argument("OLD", "The checkpoint that the receiver has", old_);
    command.argument("NEW", "The checkpoint that the receiver should get", new_);
    command.required_option("-o,--output", "DELTA", "The file to write, or - for standard output", output_);
    command.option("--containers", "on|off", "Match tensors in torch.save, DCP and GGUF files (default: on)",
                   [&](const std::string& value) {
                     if (value != "on" && value != "off")
                       fail(ErrorClass::usage, "{} is not on or off", quote(value));
                     options_.matches_in_containers = value == "on";
                   });
    add_input_options(command, options_.input);
    add_encoding_options(command, options_.encoding);
    add_key_option(command, options_.key);
  }

  void run(Console& console) override {
    const bool piped = output_ == "-" || output_ == "/dev/stdout";
    if (piped && ::isatty(STDOUT_FILENO) != 0)
      fail(ErrorClass::usage, "a delta is binary; send it to a file or a pipe");
    if (piped) console.move_results_to_stderr();
    const DeltaSummary summary = piped ? diff(old_, new_, write_to_stdout, options_, console.runtime())
                                       : diff_to_file(old_, new_, output_, options_, console.runtime());
    console.summary(
        delta_summary_json(summary, output_),
        fmt::format("a delta of {} for {}", format_size(summary.delta_size), format_size(summary.size)));
  }

 private:
  std::string old_;
  std::string new_;
  std::string output_;
  DiffOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_diff() { return std::make_unique<DiffVerb>(); }

}  // namespace pulsepack::cli

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "pulsepack/step_reader.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class CatVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Print one file of a step, once it is verified",
                     "pulsepack cat s3://bucket/run config.json --step 500");
    store_.declare(command);
    command.argument("PATH", "The file, as `pulsepack ls` lists it", path_);
    step_.declare(command);
    add_trust_option(command, trust_);
  }

  void run(Console& console) override {
    StepReader reader(store_.open(console.runtime()), step_.selector, trust_, console.runtime());
    std::uint64_t size = 0;
    const bool is_terminal = ::isatty(STDOUT_FILENO) != 0;
    reader.copy_file(fs::path(path_).lexically_normal(), [&](ByteView piece) {
      if (is_terminal && std::ranges::any_of(piece, is_control))
        fail(ErrorClass::usage, "{} has control characters; send the output to a file or a pipe",
             quote(path_));
      write_to_stdout(piece);
      size += piece.size();
    });
    if (!console.wants_json()) return;
    console.move_results_to_stderr();
    console.result({{"step", number_of(reader.step().step)}, {"path", path_}, {"size", size}}, "");
  }

 private:
  static bool is_control(std::uint8_t byte) {
    return byte < ' ' && byte != '\n' && byte != '\r' && byte != '\t';
  }

  StoreArgument store_;
  std::string path_;
  StepArgument step_;
  std::optional<PublicKey> trust_;
};

}  // namespace

std::unique_ptr<Verb> make_cat() { return std::make_unique<CatVerb>(); }

}  // namespace pulsepack::cli

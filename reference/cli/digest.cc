#include "pulsepack/digest.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "console.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class DigestVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Print the weights digest and the checkpoint digest", "pulsepack digest checkpoint-500");
    command.argument("CHECKPOINT", "A directory or a file", checkpoint_);
    command.flag("--flat", "Print the PULSE paper's digest: SHA-256 of all tensor bytes in order of name",
                 flat_);
    add_digest_option(command, "How the bytes are hashed, as for `publish` (default: sha256)", scheme_);
    add_input_options(command, input_);
    command.forbid_together("--flat", "--digest");
  }

  void run(Console& console) override {
    if (flat_) {
      const std::string digest = flat_digest(checkpoint_, input_, console.runtime()).hex();
      console.result({{"flat_digest", digest}}, digest);
      return;
    }
    const Digests digests =
        digest_checkpoint(checkpoint_, input_, console.runtime(), scheme_.value_or(DigestScheme::sha256));
    Json json;
    add_digests(json, digests);
    const std::string weights = covers_tensors(digests) ? digests.weights.hex() : "none in safetensors files";
    console.result(json, fmt::format("weights     {}\ncheckpoint  {}", weights, digests.checkpoint.hex()));
  }

 private:
  std::string checkpoint_;
  bool flat_ = false;
  std::optional<DigestScheme> scheme_;
  InputOptions input_;
};

}  // namespace

std::unique_ptr<Verb> make_digest() { return std::make_unique<DigestVerb>(); }

}  // namespace pulsepack::cli

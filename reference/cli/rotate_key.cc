#include "pulsepack/rotate_key.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "console.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class RotateKeyVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Hand a signed store to a new key",
                     "pulsepack rotate-key s3://bucket/run --key old.key --new-key new.key");
    store_.declare(command);
    command.required_option("--new-key", "FILE", "The private key that signs from now on", new_key_);
    add_writer_options(command, writer_);
  }

  void run(Console& console) override {
    const SigningKey key = SigningKey::load(new_key_);
    const Rotated rotated = rotate_key(*store_.open(console.runtime()), writer_, key, console.runtime());
    const std::string hex = key.public_key().hex();
    console.summary(
        {{"key", hex}, {"generation", rotated.generation}, {"was_current", rotated.was_current}},
        fmt::format("the key {} {} since generation {}", hex,
                    rotated.was_current ? "was signing already," : "signs the store", rotated.generation));
  }

 private:
  StoreArgument store_;
  std::string new_key_;
  WriterOptions writer_;
};

}  // namespace

std::unique_ptr<Verb> make_rotate_key() { return std::make_unique<RotateKeyVerb>(); }

}  // namespace pulsepack::cli

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class KeygenVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Make an Ed25519 key pair for signing", "pulsepack keygen trainer");
    command.argument("NAME", "Writes NAME.key, for the publisher alone, and NAME.pub, for readers", name_);
  }

  void run(Console& console) override {
    const SigningKey key = SigningKey::generate();
    key.save(name_);
    const std::string hex = key.public_key().hex();
    console.summary(
        {{"key", hex}, {"private_file", name_ + ".key"}, {"public_file", name_ + ".pub"}},
        fmt::format("key {0}: keep {1}.key secret, and give {1}.pub to readers", hex, escape(name_)));
  }

 private:
  std::string name_;
};

}  // namespace

std::unique_ptr<Verb> make_keygen() { return std::make_unique<KeygenVerb>(); }

}  // namespace pulsepack::cli

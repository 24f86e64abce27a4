#include "pulsepack/check_store.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "console.h"
#include "report/wording.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class CheckStoreVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Say where a store's credentials come from, and try each operation under a scratch key",
                     "pulsepack check-store s3://bucket/run");
    store_.declare(command);
  }

  void run(Console& console) override {
    const std::shared_ptr<Store> store = store_.open(console.runtime());
    Json json = {{"store", store->location()}, {"checks", Json::array()}};
    std::vector<std::vector<std::string>> rows;
    std::optional<Error> failure;
    for (const auto& [name, outcome, text, error_class, hints] : check_store(*store, console.runtime())) {
      const std::string detail = with_hints(text, hints);
      const std::string word(name_of(outcome));
      json["checks"].push_back({{"name", name}, {"outcome", word}, {"detail", detail}});
      rows.push_back({name, word, detail});
      if (error_class && !failure) failure.emplace(*error_class, fmt::format("the check '{}' failed", name));
    }
    console.result(json, format_table(rows));
    if (failure) throw Error(*failure);
  }

 private:
  StoreArgument store_;
};

}  // namespace

std::unique_ptr<Verb> make_check_store() { return std::make_unique<CheckStoreVerb>(); }

}  // namespace pulsepack::cli

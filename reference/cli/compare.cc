#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "pulsepack/compare.h"
#include "report/wording.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class CompareVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Say which files and tensors differ between two steps, and by how many elements",
                     "pulsepack compare s3://bucket/run 500 latest");
    store_.declare(command);
    command.argument("OLD", "A step's number, a tag, or latest", old_);
    command.argument("NEW", "Another", new_);
    command.flag("--no-count", "Do not count elements, which needs the tensors that differ", skips_counting_);
    command.option("--with", "STORE", "Take NEW from this other store",
                   [&](const std::string& value) { other_ = value; });
    add_trust_option(command, options_.trust);
    command.option("--with-trust", "FILE",
                   "The public key to trust in the other store (default: that of --trust)",
                   [&](const std::string& value) { options_.new_trust = load_public_key(value); });
  }

  void run(Console& console) override {
    options_.counts_elements = !skips_counting_;
    if (options_.new_trust && !other_) fail(ErrorClass::usage, "--with-trust needs --with");
    const std::shared_ptr<Store> store = store_.open(console.runtime());
    const std::shared_ptr<Store> other =
        other_ ? open_store(*other_, store_.network, console.runtime()) : store;
    const StepComparison found = compare_steps(*store, parse_step_selector(old_), *other,
                                               parse_step_selector(new_), options_, console.runtime());
    Json json = {{"old_step", number_of(found.old_step)},
                 {"new_step", number_of(found.new_step)},
                 {"files", Json::array()},
                 {"tensors", Json::array()},
                 {"opaque_files", found.opaque_files}};
    std::vector<std::vector<std::string>> rows;
    for (const Difference& file : found.files) {
      json["files"].push_back({{"name", file.name}, {"kind", name_of(file.kind)}});
      rows.push_back({"file", std::string(name_of(file.kind)), "", escape(file.name)});
    }
    for (const auto& [kind, name, changed, elements] : found.tensors) {
      json["tensors"].push_back({{"name", name},
                                 {"kind", name_of(kind)},
                                 {"changed_elements", changed ? Json(*changed) : Json()},
                                 {"elements", elements ? Json(*elements) : Json()}});
      rows.push_back({"tensor", std::string(name_of(kind)),
                      changed && elements ? fmt::format("{} of {}", *changed, *elements) : "", escape(name)});
    }
    std::string text = fmt::format("steps {} and {} differ in {}", number_of(found.old_step),
                                   number_of(found.new_step), count_of(found.files.size(), "file"));
    if (found.opaque_files.empty() || !found.tensors.empty())
      text += " and " + count_of(found.tensors.size(), "tensor");
    if (!found.opaque_files.empty()) {
      text += fmt::format("; weights may differ in {} whose tensors cannot be counted",
                          count_of(found.opaque_files.size(), "file"));
    }
    console.result(json, rows.empty() ? text : text + "\n" + format_table(rows));
  }

 private:
  StoreArgument store_;
  std::optional<std::string> other_;
  std::string old_;
  std::string new_;
  bool skips_counting_ = false;
  CompareOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_compare() { return std::make_unique<CompareVerb>(); }

}  // namespace pulsepack::cli

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "console.h"
#include "pulsepack/tags.h"
#include "report/wording.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class TagVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Set, move, list or delete names for steps; `prune` keeps a tagged step",
                     "pulsepack tag s3://bucket/run best --step 500 --key trainer.key");
    store_.declare(command);
    command.optional_argument("NAME", "The tag to set; without it, the tags are listed", name_);
    step_.declare(command, "The step to tag (default: the head)");
    command.flag("--delete", "Delete the tag", deletes_);
    add_writer_options(command, writer_);
    command.forbid_together("--delete", "--step");
    command.forbid_together("--delete", "--manifest");
  }

  void run(Console& console) override {
    const std::shared_ptr<Store> store = store_.open(console.runtime());
    if (name_.empty() && !deletes_ && !step_.is_given) return list(*store, console);
    if (name_.empty()) fail(ErrorClass::usage, "give the tag's name");
    const SetTag tag = deletes_ ? SetTag{delete_tag(*store, name_, writer_, console.runtime()), std::nullopt}
                                : set_tag(*store, name_, step_.selector, writer_, console.runtime());
    Json json = tag_json(tag);
    json["deleted"] = deletes_;
    json["previous"] = tag.previous ? tag_json(*tag.previous) : Json();
    std::string text =
        fmt::format("{} {} step {}", tag.name, deletes_ ? "no longer names" : "names", number_of(tag.step));
    if (tag.is_dangling) text = fmt::format("{} named no step, and is deleted", tag.name);
    if (tag.previous) {
      text += fmt::format(", and has left {}step {}", tag.previous->abandoned ? "the abandoned " : "",
                          number_of(tag.previous->step));
    }
    console.summary(json, text);
  }

 private:
  static Json tag_json(const Tag& tag) {
    return {{"name", tag.name},
            {"step", tag.is_dangling ? Json() : Json(number_of(tag.step))},
            {"manifest", tag.is_dangling ? Json() : Json(tag.manifest.hex())},
            {"abandoned", tag.abandoned}};
  }

  void list(Store& store, Console& console) const {
    Json json = {{"tags", Json::array()}};
    std::vector<std::vector<std::string>> rows{{"tag", "step"}};
    for (const Tag& tag : list_tags(store, writer_.trust)) {
      json["tags"].push_back(tag_json(tag));
      const std::string step = fmt::format("{}{}", number_of(tag.step), tag.abandoned ? " (abandoned)" : "");
      rows.push_back({tag.name, tag.is_dangling ? "none (move or delete this tag)" : step});
    }
    console.result(json, format_table(rows));
  }

  StoreArgument store_;
  std::string name_;
  StepArgument step_;
  bool deletes_ = false;
  WriterOptions writer_;
};

}  // namespace

std::unique_ptr<Verb> make_tag() { return std::make_unique<TagVerb>(); }

}  // namespace pulsepack::cli

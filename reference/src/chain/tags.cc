#include "pulsepack/tags.h"

#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "chain/chain_writer.h"
#include "format/limits.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

Tag tag_of(const std::string& name, const StepRecord& record) {
  return {name, record.step, record.manifest.sha256, record.abandoned};
}

Tag find_tag(const ChainView& view, const std::string& name) {
  const auto tag = view.chain().tags.find(name);
  if (tag != view.chain().tags.end() && !view.find_serial(tag->second))
    return {.name = name, .is_dangling = true};
  return tag_of(name, view.select({.tag = name}));
}

}  // namespace

StepSelector parse_step_selector(std::string_view text) {
  if (text == "latest") return {};
  if (is_tag_name(text)) return {.tag = std::string(text)};
  const std::uint64_t number = parse_decimal(text).value_or(UINT64_MAX);
  if (number > limits::kNumber)
    fail(ErrorClass::usage, "{} is not a step: give a whole number below 2^63, a tag, or latest",
         quote(text));
  return {Step{number}};
}

void check_tag_name(std::string_view name) {
  if (is_tag_name(name)) return;
  fail(ErrorClass::usage,
       "{} cannot be a tag: start with a letter, use up to {} of A-Z, a-z, 0-9, '.', '-' and '_', and "
       "avoid 'latest'",
       quote(name), limits::kTagSize);
}

std::vector<Tag> list_tags(Store& store, const std::optional<PublicKey>& trust) {
  const Repository repository(store);
  std::vector<Tag> tags;
  ChainReader(repository, {trust}).with_chain([&](const ChainView& view) {
    tags.clear();
    for (const auto& [name, serial] : view.chain().tags) tags.push_back(find_tag(view, name));
  });
  return tags;
}

SetTag set_tag(Store& store, const std::string& name, const StepSelector& step, const WriterOptions& writer,
               const Runtime& runtime) {
  check_tag_name(name);
  SetTag tag;
  ChainWriter(Repository(store, runtime), writer, runtime)
      .commit([&](const ChainView* current, ChainEdit& edit) {
        const StepRecord record = current->select(step);
        tag = {tag_of(name, record), std::nullopt};
        if (const auto pin = current->chain().tags.find(name);
            is_pin_name(name) && pin != current->chain().tags.end() && pin->second != record.serial) {
          fail(ErrorClass::usage, {Advice::detach}, "{} keeps a step that a fork needs, so it cannot move",
               name);
        }
        if (std::exchange(edit.chain.tags[name], record.serial) != record.serial &&
            current->chain().tags.contains(name))
          tag.previous = find_tag(*current, name);
        if (tag.previous && tag.previous->is_dangling) tag.previous.reset();
      });
  return tag;
}

Tag delete_tag(Store& store, const std::string& name, const WriterOptions& writer, const Runtime& runtime) {
  Tag tag;
  ChainWriter(Repository(store, runtime), writer, runtime)
      .commit([&](const ChainView* current, ChainEdit& edit) {
        tag = find_tag(*current, name);
        edit.chain.tags.erase(name);
      });
  if (is_pin_name(name) && !tag.is_dangling) {
    notify(runtime, NoticeKind::changed,
           fmt::format("{} kept step {} for a fork; if that fork still exists, the next prune can break it",
                       name, number_of(tag.step)),
           {Advice::detach, {Advice::pin_again, name}});
  }
  return tag;
}

Step step_number_of(Store& store, const StepSelector& step, const std::optional<PublicKey>& trust) {
  const Repository repository(store);
  if (step.step && !step.tag) return *step.step;
  StepRecord record;
  ChainReader(repository, {trust}).with_chain([&](const ChainView& view) { record = view.select(step); });
  if (record.abandoned) {
    fail(ErrorClass::not_found, {Advice::rewind}, "a rewind abandoned that step {}", number_of(record.step));
  }
  return record.step;
}

}  // namespace pulsepack

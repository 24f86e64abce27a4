#include "chain/pins.h"

#include "base/fail.h"
#include "chain/chain_writer.h"
#include "format/limits.h"
#include "store/relative_paths.h"

namespace pulsepack {
namespace {

// The user's promise to be the fork's only writer says nothing of the parent, which others may fork or prune.
ChainWriter writer_of(const ChainView& parent, const std::optional<SigningKey>& key, const Runtime& runtime) {
  return {parent.repository(), {.key = parent.identity().current_key() ? key : std::nullopt}, runtime};
}

}  // namespace

std::string pin_name_in(const Repository& parent, const Repository& fork, const RunId& run) {
  StoreCapabilities place = fork.capabilities();
  if (place.directory) place.directory = real_directory(*place.directory);
  const std::string elsewhere = place.directory ? place.directory->native() : fork.location();
  return pin_name(run, path_between(parent.capabilities(), place).value_or(elsewhere));
}

StepRecord set_pin(const Repository& parent, const std::string& name, const StepSelector& step,
                   const std::optional<SigningKey>& key, const Runtime& runtime) {
  StepRecord record;
  writer_of(ChainView::load(parent, std::nullopt), key, runtime)
      .commit([&](const ChainView* current, ChainEdit& edit) {
        record = current->select(step);
        edit.chain.tags[name] = record.serial;
        if (edit.chain.tags.size() > limits::kTags)
          fail(ErrorClass::limit, "it has {} tags and pins already", limits::kTags);
      });
  return record;
}

bool remove_pin(const Repository& parent, const std::string& name, const std::optional<SigningKey>& key,
                const Runtime& runtime) {
  const ChainView view = ChainView::load(parent, std::nullopt);
  if (!view.chain().tags.contains(name)) return false;
  writer_of(view, key, runtime).commit([&](const ChainView*, ChainEdit& edit) {
    edit.chain.tags.erase(name);
  });
  return true;
}

}  // namespace pulsepack

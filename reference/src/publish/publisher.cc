#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/local_checkpoint.h"
#include "publish/step_publisher.h"
#include "pulsepack/publish.h"
#include "store/directory_store.h"

namespace pulsepack {
namespace {

// Otherwise each step would hold all the steps before it.
void check_store_is_left_out(const Store& store, const fs::path& checkpoint, const Layout& layout) {
  const std::optional<fs::path> root = directory_of_store(store);
  if (!root) return;
  std::error_code ignored;
  const fs::path inside = fs::relative(*root, checkpoint, ignored);
  if (!inside.empty() && layout.find_file((inside / kChainKey).lexically_normal().native())) {
    fail(ErrorClass::usage,
         "the checkpoint {} holds the store itself; move the store out of it, or --exclude it",
         quote(checkpoint.string()));
  }
}

}  // namespace

struct Publisher::State {
  State(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime)
      : steps(std::move(store), std::move(options), std::move(runtime)) {}

  StepPublisher steps;
  // The checkpoint of the last step, which serves as the next base for as long as it stays intact.
  fs::path last_path;
  std::optional<Digest> last_manifest;
};

Publisher::Publisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime)
    : state_(std::make_unique<State>(std::move(store), std::move(options), std::move(runtime))) {}

Publisher::~Publisher() = default;

Published Publisher::publish(const fs::path& checkpoint, const StepOptions& options) {
  LocalCheckpoint target(checkpoint, state_->steps.options().input);
  check_store_is_left_out(state_->steps.store(), checkpoint, target.layout());
  StepOptions step_options = options;
  if (!step_options.step) step_options.step = step_in_name(checkpoint);
  const auto open_base = [&](const StepContents& parent) -> std::shared_ptr<Checkpoint> {
    // A trainer that saves to one place has just overwritten the last step.
    if (!options.base && (state_->last_manifest != parent.ref.sha256 || state_->last_path == checkpoint))
      return nullptr;
    return std::make_shared<LocalCheckpoint>(options.base.value_or(state_->last_path),
                                             parent.layout->files());
  };
  const Published published =
      state_->steps.publish(target, step_options, {open_base, options.base.has_value()});
  state_->last_path = checkpoint;
  state_->last_manifest = published.manifest;
  return published;
}

void Publisher::finish() { state_->steps.finish(); }

std::optional<Step> step_in_name(const fs::path& checkpoint) {
  std::error_code ignored;
  fs::path path = fs::absolute(checkpoint, ignored).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  const std::string name = fs::is_directory(path, ignored) ? path.filename() : path.stem();
  // A hub snapshot or blob is named by a hash, whose last digits are no step.
  if (name.size() >= 40 && name.find_first_not_of("0123456789abcdef") == std::string::npos)
    return std::nullopt;
  const std::size_t start = name.find_last_not_of("0123456789") + 1;
  if (start == name.size()) return std::nullopt;
  std::uint64_t number = 0;
  if (std::from_chars(name.data() + start, name.data() + name.size(), number).ec != std::errc()) {
    fail(ErrorClass::limit, "the number that ends {} is too large for a step; pass --step", quote(name));
  }
  return Step{number};
}

}  // namespace pulsepack

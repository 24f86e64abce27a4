// Publishing each checkpoint that a trainer saves into a folder.
#pragma once

#include "pulsepack/publish.h"

namespace pulsepack {

struct WatchOptions {
  std::chrono::milliseconds interval{500};
  // How long a checkpoint has to stay unchanged to count as whole.
  std::chrono::milliseconds settle{2000};
  // A file that the trainer writes last. If set, its presence takes the place of `settle`.
  std::string ready_file;
  std::map<std::string, std::string> metadata;
  bool rewind = false;  // as in StepOptions, for an output folder
  std::function<void(const Published&)> on_published;
  bool same_run = false;
};

// Runs until `runtime.stop` is requested, and outlasts bad checkpoints and outages of the store. It then
// publishes what is left, so open the store with a runtime that has no stop, and throws if it has to leave a
// checkpoint out. Anchors go in the background. docs/reference/trainers.md says which entries of the folder
// are checkpoints, and when one is whole.
PULSEPACK_API void watch(const std::shared_ptr<Store>& store, const std::filesystem::path& folder,
                         PublisherOptions publisher, const WatchOptions& options, const Runtime& runtime);

}  // namespace pulsepack

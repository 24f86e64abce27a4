// Reads a store's chain for one directory, and refuses any that does not continue what that has seen.
#pragma once

#include "replicate/pull/pull_folder.h"

namespace pulsepack {

class ChainWatch {
 public:
  ChainWatch(Store& store, const PullerOptions& options, const Runtime& runtime)
      : store_(store), options_(options), runtime_(runtime) {}

  // One request, which is conditional after the first. Empty if the chain is the one last given to accept().
  std::optional<ChainView> fetch();
  // Makes it the current view, and remembers it durably. False for an older chain that is to be waited out.
  bool accept(ChainView view, const PullFolder& folder);

  const std::optional<ChainView>& view() const { return view_; }

 private:
  bool is_acceptable(const ChainView& view, const PullFolder& folder);

  Store& store_;
  const PullerOptions& options_;
  const Runtime& runtime_;
  std::optional<ObjectVersion> version_;
  std::optional<ChainMemory> memory_;
  std::optional<ChainView> view_;
};

}  // namespace pulsepack

// Listing the runs of a lab.
#pragma once

#include "pulsepack/error.h"
#include "pulsepack/origin.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct ListedRun {
  std::string path;  // from the prefix: "sweep/7", or "." for the prefix itself
  // Set if its chain cannot be read. The fields below are then not.
  std::optional<Error> error;
  RunId run;
  Step head{};
  std::uint64_t steps = 0;  // without the abandoned ones
  std::uint64_t size = 0;   // of its objects
  std::optional<Origin> origin;
  std::string origin_path;  // from the prefix, if a path leads there
  std::uint64_t forks = 0;  // for which it keeps a step
};

// Every store at or below the prefix, in order of path. Folders whose names start with a dot are left out.
PULSEPACK_API std::vector<ListedRun> list_runs(Store& prefix, const std::optional<PublicKey>& trust = {},
                                               const Runtime& runtime = {});

}  // namespace pulsepack

// What in a trainer's folder still needs a checkpoint to be on the disk.
#pragma once

#include <chrono>
#include <map>

#include "base/file.h"

namespace pulsepack {

// A listing of a folder is reused for a few times as long as it took to make. So it is about as fresh as a
// new one, and deleting many small checkpoints does not take quadratic time.
class SaveUses {
 public:
  // Why `checkpoint` must stay. `folder` is the output folder that it lies in.
  std::optional<std::string> needed_because(const fs::path& checkpoint, const fs::path& folder);

 private:
  using Links = std::multimap<fs::path, fs::path>;  // from a target to its links

  struct Listing {
    std::chrono::steady_clock::time_point expires_at;
    std::optional<std::string> best;  // the name of the trainer's best checkpoint
    Links links;
  };

  const Listing& listing_of(const fs::path& folder);
  const Links& links_in(const fs::path& entry);

  std::map<fs::path, Listing> listings_;
  std::map<std::pair<fs::path, std::int64_t>, Links> links_;  // by an entry and its modification time
};

}  // namespace pulsepack

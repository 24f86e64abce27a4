// What in a trainer's folder still needs a checkpoint to be on the disk.
#pragma once

#include <map>

#include "base/file.h"

namespace pulsepack {

// Remembers the links that it has found, so keep it only while nothing but deletions can change them.
class SaveUses {
 public:
  // Why `checkpoint` must stay. `folder` is the output folder that it lies in.
  std::optional<std::string> need_of(const fs::path& checkpoint, const fs::path& folder);

 private:
  struct Links {
    std::int64_t listed_at = 0;              // the time of the entry when they were found
    std::map<fs::path, fs::path> target_of;  // by link
  };

  const Links& links_in(const fs::path& entry);

  std::map<fs::path, Links> links_;
};

}  // namespace pulsepack

// Which symbolic links count as part of a checkpoint without the user saying so.
#pragma once

#include <map>

#include "base/file.h"

namespace pulsepack {

// A link may lead anywhere inside the checkpoint. Outside it, it may lead only to one file of a model:
// weights, a file that lies with weights, or a blob of a hub's cache.
class LinkRule {
 public:
  explicit LinkRule(const fs::path& root);

  // Where `entry` leads, if it is a link that breaks the rule.
  std::optional<fs::path> forbidden_target(const fs::path& entry, bool leads_to_file);

 private:
  bool lies_with_weights(const fs::path& target);
  bool holds_weights(const fs::path& folder);

  fs::path root_;
  std::map<fs::path, bool> known_folders_;
};

}  // namespace pulsepack

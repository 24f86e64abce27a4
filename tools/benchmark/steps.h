// The checkpoints that a benchmark goes through.
#pragma once

#include "cast.h"
#include "settings.h"

namespace pulsepack::bench {

class Steps {
 public:
  explicit Steps(const Settings& settings);

  std::size_t size() const { return paths_.size(); }
  // Cast and tiled as the settings say.
  Snapshot load(std::size_t step);

 private:
  std::vector<fs::path> paths_;
  std::optional<Caster> caster_;
  unsigned tiles_;
};

}  // namespace pulsepack::bench

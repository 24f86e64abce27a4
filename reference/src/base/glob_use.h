// Telling the user about a glob that matched nothing, which is most often a typing error.
#pragma once

#include <span>

#include "pulsepack/options.h"

namespace pulsepack {

class GlobUse {
 public:
  // `option` is what the user gave the globs to, such as "--exclude".
  GlobUse(std::string_view option, std::span<const std::string> globs)
      : option_(option), unmatched_(globs.begin(), globs.end()) {}

  void note(const std::string& path);
  bool all_matched() const { return unmatched_.empty(); }
  // Names each glob once, however often it is called.
  void report(const Runtime& runtime);

 private:
  std::string_view option_;
  std::vector<std::string> unmatched_;
};

}  // namespace pulsepack

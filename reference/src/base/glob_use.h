// Telling the user about a glob that matched nothing, which is most often a typing error.
#pragma once

#include <span>

#include "pulsepack/options.h"

namespace pulsepack {

class GlobUse {
 public:
  // `noun` names one of the globs in a notice, such as "the exclusion".
  GlobUse(std::string_view noun, std::span<const std::string> globs)
      : noun_(noun), unmatched_(globs.begin(), globs.end()) {}

  void note(const std::string& path);
  bool all_matched() const { return unmatched_.empty(); }
  // Names each glob once, however often it is called.
  void report(const Runtime& runtime);

 private:
  std::string_view noun_;
  std::vector<std::string> unmatched_;
};

}  // namespace pulsepack

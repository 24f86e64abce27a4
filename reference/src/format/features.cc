#include "format/features.h"

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack::features {
namespace {

List home_of(std::string_view name) {
  if (name == kSegments) return List::manifest_read;
  return name == kTags || name == kFileMilestones || name == kSettings ? List::chain_write : List::other;
}

}  // namespace

void check_supported(const Names& names, List list) {
  const std::string_view action = list == List::chain_write ? "changing this store" : "reading it";
  // These come first, because no upgrade helps with them.
  for (const std::string& name : names) {
    const List home = home_of(name);
    if (home == List::other || home == list) continue;
    fail(ErrorClass::unsupported, "{} needs the feature {}, which belongs only in {}; its writer is at fault",
         action, quote(name),
         home == List::chain_write ? "a chain's write_features" : "a manifest's read_features");
  }
  for (const std::string& name : names) {
    if (home_of(name) == List::other)
      fail(ErrorClass::unsupported, "{} needs the feature {}; upgrade pulsepack", action, quote(name));
  }
}

}  // namespace pulsepack::features

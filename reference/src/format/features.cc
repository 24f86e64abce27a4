#include "format/features.h"

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack::features {
namespace {

bool belongs_in(List list, std::string_view name) {
  if (list == List::manifest_read) return name == kSegments || name == kXxh3;
  if (list == List::anchor_read) return name == kOrigin;
  if (list == List::delta_read) return name == kDeltaSegments;
  return list == List::chain_write &&
         (name == kTags || name == kFileMilestones || name == kSettings || name == kXxh3 || name == kOrigin);
}

std::string places_of(std::string_view name) {
  if (belongs_in(List::delta_read, name)) return "a delta file's read_features";
  std::string places = belongs_in(List::manifest_read, name) ? "a manifest's read_features" : "";
  if (belongs_in(List::anchor_read, name)) places = "an anchor's read_features";
  if (belongs_in(List::chain_write, name))
    places.append(places.empty() ? "" : " and ").append("a chain's write_features");
  return places;
}

}  // namespace

void check_supported(const Names& names, List list) {
  const std::string_view action = list == List::chain_write ? "changing this store" : "reading it";
  // These come first, because no upgrade helps with them.
  for (const std::string& name : names) {
    if (belongs_in(list, name) || places_of(name).empty()) continue;
    fail(ErrorClass::unsupported, "{} needs the feature {}, which belongs only in {}; its writer is at fault",
         action, quote(name), places_of(name));
  }
  for (const std::string& name : names) {
    if (!belongs_in(list, name))
      fail(ErrorClass::unsupported, "{} needs the feature {}; upgrade pulsepack", action, quote(name));
  }
}

}  // namespace pulsepack::features

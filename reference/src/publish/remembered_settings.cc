// A publisher's options, and those of them that its store remembers (spec/features.md).
#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "format/limits.h"
#include "publish/step_publisher.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

void add_once(std::vector<std::string>& globs, const std::string& glob) {
  if (std::ranges::find(globs, glob) == globs.end()) globs.push_back(glob);
}

}  // namespace

void apply_options(const PublisherOptions& given, StoreSettings& settings) {
  if (given.anchors_by_cost) {
    settings.anchor_every.reset();
  } else if (given.anchor_every) {
    settings.anchor_every = given.anchor_every;
  }
  if (given.containers) settings.plain_containers = given.containers == Containers::off;
  for (const std::string& glob : given.include) std::erase(settings.exclude, glob);
  for (const std::string& glob : given.input.exclude) {
    // A chain holds only UTF-8. Forgetting another glob is safe, because a file with such a name is refused.
    if (is_utf8(glob)) add_once(settings.exclude, glob);
  }
  if (settings.exclude.size() > limits::kExclusions)
    fail(ErrorClass::limit, "a store remembers at most {} exclusions; use wider globs", limits::kExclusions);
  for (const std::string& included : given.include) {
    for (const std::string& glob : settings.exclude) {
      if (!path_matches({&glob, 1}, included)) continue;
      fail(ErrorClass::usage, {{Advice::include, quote(glob)}},
           "{} is left out by the exclusion {}, which can only be taken back whole, and replaced by narrower "
           "globs",
           quote(included), quote(glob));
    }
  }
}

void check_digest_scheme(const PublisherOptions& given, const std::optional<ChainView>& view) {
  if (!view || !given.digest || given.digest == view->chain().digest_scheme) return;
  fail(
      ErrorClass::usage,
      "the store was made with the digest {0}, and cannot change to {1}; go on with {0}, or make a new store",
      name_of(view->chain().digest_scheme), name_of(*given.digest));
}

void adopt_input_settings(const StoreSettings& settings, PublisherOptions& options) {
  for (const std::string& glob : settings.exclude) add_once(options.input.exclude, glob);
  options.containers = settings.plain_containers ? Containers::off : Containers::on;
}

}  // namespace pulsepack

#include "base/glob_use.h"

#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"

namespace pulsepack {

void GlobUse::note(const std::string& path) {
  std::erase_if(unmatched_, [&](const std::string& glob) { return path_matches({&glob, 1}, path); });
}

void GlobUse::report(const Runtime& runtime) {
  for (const std::string& glob : std::exchange(unmatched_, {}))
    notify(runtime, NoticeKind::unused, fmt::format("{} {} matches no file", noun_, quote(glob)));
}

}  // namespace pulsepack

// The named features that this implementation has (spec/features.md).
#pragma once

#include <string_view>

namespace pulsepack::features {

inline constexpr const char* kSegments = "segments";
inline constexpr const char* kTags = "tags";
inline constexpr const char* kFileMilestones = "file-milestones";
inline constexpr const char* kSettings = "settings";

inline bool is_known_to_writers(std::string_view name) {
  return name == kTags || name == kFileMilestones || name == kSettings;
}

}  // namespace pulsepack::features

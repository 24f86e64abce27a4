// The named features that this implementation has (spec/features.md).
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

namespace pulsepack::features {

inline constexpr const char* kSegments = "segments";
inline constexpr const char* kTags = "tags";
inline constexpr const char* kFileMilestones = "file-milestones";
inline constexpr const char* kSettings = "settings";
inline constexpr std::array kAll = {kSegments, kTags, kFileMilestones, kSettings};

using Names = std::vector<std::string>;

// The lists that name features. Each feature belongs in one.
enum class List { manifest_read, chain_write, other };

// Throws `unsupported` unless each name is that of a feature which belongs in `list`.
void check_supported(const Names& names, List list);

inline bool has(const Names& names, std::string_view feature) {
  return std::ranges::find(names, feature) != names.end();
}

inline Names of_layout(bool has_segments) { return has_segments ? Names{kSegments} : Names{}; }

}  // namespace pulsepack::features

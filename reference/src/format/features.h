// The named features that this implementation has (spec/features.md).
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "pulsepack/types.h"

namespace pulsepack::features {

inline constexpr const char* kSegments = "segments";
inline constexpr const char* kTags = "tags";
inline constexpr const char* kFileMilestones = "file-milestones";
inline constexpr const char* kSettings = "settings";
inline constexpr const char* kXxh3 = "xxh3";
inline constexpr const char* kDeltaSegments = "delta-segments";
inline constexpr const char* kOrigin = "origin";
inline constexpr std::array kAll = {kSegments, kTags,          kFileMilestones, kSettings,
                                    kXxh3,     kDeltaSegments, kOrigin};

using Names = std::vector<std::string>;

// The lists that name features.
enum class List { manifest_read, anchor_read, chain_write, delta_read, other };

// Throws `unsupported` unless each name is that of a feature which belongs in `list`.
void check_supported(const Names& names, List list);

inline bool has(const Names& names, std::string_view feature) {
  return std::ranges::find(names, feature) != names.end();
}

inline Names of_layout(bool has_segments) { return has_segments ? Names{kSegments} : Names{}; }

inline DigestScheme digest_scheme_in(const Names& names) {
  return has(names, kXxh3) ? DigestScheme::xxh3 : DigestScheme::sha256;
}

}  // namespace pulsepack::features

// The way from one store to another in the same bucket, web server or directory tree (spec/origins.md).
#pragma once

#include "pulsepack/store.h"

namespace pulsepack {

// With its symbolic links resolved. It need not exist.
std::filesystem::path real_directory(const std::filesystem::path& directory);

// Whether the text has the form of such a way, as "../../sft" has.
bool is_relative_path(std::string_view text);

// Where `path` leads from `prefix`. Prefixes have no slash at either end. Empty if `path` is no relative
// path, or climbs to fewer than `least_depth` parts below the root.
std::optional<std::string> follow_path(std::string_view prefix, std::string_view path,
                                       std::size_t least_depth);

// The same between directories. No path climbs to the root, since all directories share that.
std::optional<std::filesystem::path> follow_directory_path(const std::filesystem::path& directory,
                                                           std::string_view path);

// The path that leads from one store to the other. Empty if a reader would follow none.
std::optional<std::string> path_between(const StoreCapabilities& from, const StoreCapabilities& to);

}  // namespace pulsepack

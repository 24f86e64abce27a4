#include "store/relative_paths.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

using PathParts = std::vector<std::string_view>;

PathParts parts_of(std::string_view path) {
  PathParts parts;
  for (std::size_t start = 0; !path.empty() && start <= path.size();) {
    const std::size_t end = std::min(path.find('/', start), path.size());
    parts.push_back(path.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

// How many of the first parts are "." or "..".
std::size_t count_dots(const PathParts& parts) {
  if (!parts.empty() && parts.front() == ".") return 1;
  return std::ranges::find_if(parts, [](std::string_view part) { return part != ".."; }) - parts.begin();
}

std::optional<std::string> path_between(std::string_view from, std::string_view to, std::size_t least_depth) {
  const PathParts start = parts_of(from);
  const PathParts end = parts_of(to);
  const auto [left, right] = std::ranges::mismatch(start, end);
  PathParts parts(start.end() - left, "..");
  if (parts.empty()) parts.emplace_back(".");
  parts.insert(parts.end(), right, end.end());
  const std::string path = fmt::format("{}", fmt::join(parts, "/"));
  const bool fits = is_utf8(path) && path.size() <= limits::kPathSize;
  return fits && follow_path(from, path, least_depth) == to ? std::optional(path) : std::nullopt;
}

}  // namespace

fs::path real_directory(const fs::path& directory) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(directory, error);
  return error ? directory.lexically_normal() : real;
}

bool is_relative_path(std::string_view text) {
  const PathParts parts = parts_of(text);
  const std::size_t dots = count_dots(parts);
  return dots != 0 && std::ranges::none_of(std::span(parts).subspan(dots), [](std::string_view part) {
           return part.empty() || part == "." || part == ".." ||
                  std::ranges::any_of(part, [](unsigned char c) { return c < ' '; });
         });
}

std::optional<std::string> follow_path(std::string_view prefix, std::string_view path,
                                       std::size_t least_depth) {
  if (!is_relative_path(path)) return std::nullopt;
  PathParts parts = parts_of(prefix);
  for (const std::string_view part : parts_of(path)) {
    if (part == "..") {
      if (parts.size() <= least_depth) return std::nullopt;
      parts.pop_back();
    } else if (part != ".") {
      parts.push_back(part);
    }
  }
  return fmt::format("{}", fmt::join(parts, "/"));
}

std::optional<fs::path> follow_directory_path(const fs::path& directory, std::string_view path) {
  const auto end = follow_path(real_directory(directory).relative_path().native(), path, 1);
  return end ? std::optional(fs::path("/") / *end) : std::nullopt;
}

std::optional<std::string> path_between(const StoreCapabilities& from, const StoreCapabilities& to) {
  if (!from.server.empty() && from.server == to.server) return path_between(from.prefix, to.prefix, 0);
  if (!from.directory || !to.directory) return std::nullopt;
  const std::string start = real_directory(*from.directory).relative_path();
  const fs::path real = real_directory(*to.directory);
  std::optional<std::string> best = path_between(start, real.relative_path().native(), 1);
  // A lab may hold a link to a store on another disk, and the way to the link then stays within the lab.
  const fs::path named = to.directory->lexically_normal();
  const std::optional<std::string> by_name = path_between(start, named.relative_path().native(), 1);
  if (by_name && real_directory(named) == real &&
      (!best || count_dots(parts_of(*by_name)) < count_dots(parts_of(*best))))
    best = by_name;
  return best;
}

}  // namespace pulsepack

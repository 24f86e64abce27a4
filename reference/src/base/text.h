// Checking, matching and printing text that comes from files and users.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace pulsepack {

bool is_utf8(std::string_view text);
std::string_view trimmed(std::string_view text);
// Changes only ASCII letters.
std::string lower_case(std::string_view text);
// Empty unless the whole text is a decimal number.
std::optional<std::uint64_t> parse_decimal(std::string_view text);

// Escapes backslashes, control and direction characters and invalid UTF-8, so that a terminal shows them.
std::string escape(std::string_view text);

// escape(), in quotes, and cut short if it is very long.
std::string quote(std::string_view text);

// "'a', 'b' and 3 more": the first `most` names, each through quote().
std::string list_some(std::span<const std::string> names, std::size_t most);

// "1 step", "2 steps"
std::string count_of(std::uint64_t count, std::string_view noun);

// "12.7 MB"
std::string format_size(std::uint64_t bytes);

// Shell-style match of a whole name, in which `*` also crosses slashes and dots.
bool name_matches(std::span<const std::string> globs, const std::string& name);

// True if a glob matches the relative path or one of its parent folders. A glob without a slash may also
// match any single component.
bool path_matches(std::span<const std::string> globs, const std::string& path);

}  // namespace pulsepack

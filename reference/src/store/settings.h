// Reading settings from the environment and from text.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace pulsepack {

std::string_view trimmed(std::string_view text);

// Trimmed. For the variables whose empty value differs from none.
std::optional<std::string> variable(const std::string& name);
// Trimmed. Empty if the variable is not set.
std::string environment(const std::string& name);

// The first that is not empty.
std::string first_set(std::initializer_list<std::string> candidates);

// Empty unless the whole text is a decimal number.
std::optional<std::uint64_t> parse_decimal(std::string_view text);

// True if the text is not empty, and holds only ASCII letters, digits and the characters in `others`.
bool is_word(std::string_view text, std::string_view others = {});

}  // namespace pulsepack

// Reading settings from the environment and from text.
#pragma once

#include <initializer_list>

#include "base/text.h"

namespace pulsepack {

// Trimmed. For the variables whose empty value differs from none.
std::optional<std::string> variable(const std::string& name);
// Trimmed. Empty if the variable is not set.
std::string environment(const std::string& name);

// The first that is not empty.
std::string first_set(std::initializer_list<std::string> candidates);

// True if the text is not empty, and holds only ASCII letters, digits and the characters in `others`.
bool is_word(std::string_view text, std::string_view others = {});

}  // namespace pulsepack

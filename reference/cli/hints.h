// The library's hints, in the command line's flags and verbs.
#pragma once

#include "pulsepack/error.h"

namespace pulsepack::cli {

// "TEXT; FIRST HINT, or SECOND HINT"
std::string with_hints(std::string_view text, const Hints& hints);

}  // namespace pulsepack::cli

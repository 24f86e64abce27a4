// The texts and numbers in a Python pickle. Its opcodes are only stepped over: nothing is built or run.
#pragma once

#include <variant>

#include "checkpoint/field_reader.h"

namespace pulsepack {

// The scan gives up past this many bytes, or this many texts that it has to remember.
inline constexpr std::uint64_t kLargestPickle = kGiB;
inline constexpr std::size_t kMostPickleTexts = 1 << 22;

// A text of up to 1 KiB, a class as "MODULE.NAME", a whole number that is not negative, or any other value.
using PickleValue = std::variant<std::monostate, std::string, std::uint64_t>;

// Reads one pickle of protocol 2 to 5, and gives its values in the order in which they were written. A text
// that the pickle refers to again is given again. `reader` stays valid only if the pickle comes to its end.
void scan_pickle(FieldReader& reader, const std::function<void(const PickleValue&)>& visit);

}  // namespace pulsepack

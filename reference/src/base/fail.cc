#include "base/fail.h"

#include <array>

namespace pulsepack {

void throw_error(ErrorClass error_class, fmt::string_view format, fmt::format_args args) {
  throw Error(error_class, fmt::vformat(format, args));
}

std::string_view name_of(ErrorClass error_class) {
  // In the order of their values, from `usage` on.
  constexpr auto kNames = std::to_array<std::string_view>(
      {"usage",          "io",          "corrupt",   "malformed", "unsupported", "limit",     "mismatch",
       "wrong_base",     "conflict",    "not_found", "missing",   "pruned",      "untrusted", "rollback",
       "bad_checkpoint", "unavailable", "denied",    "busy",      "torn",        "cancelled"});
  const std::size_t index =
      static_cast<std::size_t>(error_class) - static_cast<std::size_t>(ErrorClass::usage);
  return index < kNames.size() ? kNames.at(index) : "unknown";
}

}  // namespace pulsepack

// Throwing errors with formatted messages.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "pulsepack/error.h"

namespace pulsepack {

[[noreturn]] void throw_error(ErrorClass error_class, fmt::string_view format, fmt::format_args args);

// Pass names that come from files or users through quote().
template <typename... Args>
[[noreturn]] void fail(ErrorClass error_class, fmt::format_string<Args...> format, Args&&... args) {
#if FMT_VERSION >= 110000
  throw_error(error_class, format.get(), fmt::make_format_args(args...));
#else
  throw_error(error_class, format, fmt::make_format_args(args...));
#endif
}

// Runs `action`, and puts the blame for its errors on the store object `key` unless they name one already.
template <typename Action>
decltype(auto) with_error_context(const std::string& key, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (!error.object().empty() || error.error_class() == ErrorClass::cancelled) throw;
    throw Error(error.error_class(), key + ": " + error.what(), key, error.cause());
  }
}

}  // namespace pulsepack

// Throwing errors with formatted messages. Pass names that come from files or users through quote().
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "pulsepack/error.h"

namespace pulsepack {

[[noreturn]] void throw_error(ErrorClass error_class, const Hints& hints, fmt::string_view format,
                              fmt::format_args args);

template <typename... Args>
[[noreturn]] void fail(ErrorClass error_class, const Hints& hints, fmt::format_string<Args...> format,
                       Args&&... args) {
#if FMT_VERSION >= 110000
  throw_error(error_class, hints, format.get(), fmt::make_format_args(args...));
#else
  throw_error(error_class, hints, format, fmt::make_format_args(args...));
#endif
}

template <typename... Args>
[[noreturn]] void fail(ErrorClass error_class, fmt::format_string<Args...> format, Args&&... args) {
  fail(error_class, Hints(), format, std::forward<Args>(args)...);
}

// Throws `cause` with another message and more hints. Its class, origin and object stay.
template <typename... Args>
[[noreturn]] void fail_because(const Error& cause, const Hints& hints, fmt::format_string<Args...> format,
                               Args&&... args) {
  throw cause.with_message(fmt::format(format, std::forward<Args>(args)...)).with_more_hints(hints);
}

// Puts the blame on the store object `key`, unless an object has it already.
Error blamed_on(const std::string& key, const Error& error);

// Runs `action`, and blames its errors on `key`.
template <typename Action>
decltype(auto) with_error_context(const std::string& key, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.origin() == ErrorOrigin::store || error.error_class() == ErrorClass::cancelled) throw;
    throw blamed_on(key, error);
  }
}

}  // namespace pulsepack

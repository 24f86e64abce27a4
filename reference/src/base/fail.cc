#include "base/fail.h"

#include <algorithm>

namespace pulsepack {

void throw_error(ErrorClass error_class, const Hints& hints, fmt::string_view format, fmt::format_args args) {
  throw Error(error_class, fmt::vformat(format, args)).with_more_hints(hints);
}

Error blamed_on(const std::string& key, const Error& error) {
  if (error.origin() == ErrorOrigin::store) return error;
  return error.with_message(key + ": " + error.what()).with_origin(ErrorOrigin::store, key);
}

Error Error::with_class(ErrorClass error_class) const {
  Error copy = *this;
  copy.class_ = error_class;
  return copy;
}

Error Error::with_message(const std::string& message) const {
  Error copy = *this;
  static_cast<std::runtime_error&>(copy) = std::runtime_error(message);
  return copy;
}

Error Error::with_origin(ErrorOrigin origin, std::string object) const {
  Error copy = *this;
  copy.origin_ = origin;
  copy.object_ = std::move(object);
  return copy;
}

Error Error::with_more_hints(const Hints& hints) const {
  Error copy = *this;
  for (const Hint& hint : hints) {
    if (std::ranges::count(hints_, hint) == 0) copy.hints_.push_back(hint);
  }
  return copy;
}

}  // namespace pulsepack

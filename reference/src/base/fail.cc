#include "base/fail.h"

namespace pulsepack {

void throw_error(ErrorClass error_class, fmt::string_view format, fmt::format_args args) {
  throw Error(error_class, fmt::vformat(format, args));
}

std::string_view name_of(ErrorClass error_class) {
  switch (error_class) {
    case ErrorClass::usage:
      return "usage";
    case ErrorClass::io:
      return "io";
    case ErrorClass::corrupt:
      return "corrupt";
    case ErrorClass::malformed:
      return "malformed";
    case ErrorClass::unsupported:
      return "unsupported";
    case ErrorClass::limit:
      return "limit";
    case ErrorClass::mismatch:
      return "mismatch";
    case ErrorClass::wrong_base:
      return "wrong_base";
    case ErrorClass::conflict:
      return "conflict";
    case ErrorClass::not_found:
      return "not_found";
    case ErrorClass::missing:
      return "missing";
    case ErrorClass::pruned:
      return "pruned";
    case ErrorClass::untrusted:
      return "untrusted";
    case ErrorClass::rollback:
      return "rollback";
    case ErrorClass::bad_checkpoint:
      return "bad_checkpoint";
    case ErrorClass::unavailable:
      return "unavailable";
    case ErrorClass::denied:
      return "denied";
    case ErrorClass::busy:
      return "busy";
    case ErrorClass::torn:
      return "torn";
    case ErrorClass::cancelled:
      return "cancelled";
  }
  return "unknown";
}

}  // namespace pulsepack

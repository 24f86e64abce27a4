#include "publish/tracked_save.h"

namespace pulsepack {

bool blames_one_save(const Error& error) {
  // Of the store's errors, only a damaged or missing object concerns a single step.
  if (error.origin() == ErrorOrigin::store)
    return error.error_class() == ErrorClass::corrupt || error.error_class() == ErrorClass::missing;
  switch (error.error_class()) {
    case ErrorClass::bad_checkpoint:
    case ErrorClass::torn:
    case ErrorClass::limit:
    case ErrorClass::busy:
    case ErrorClass::usage:
      return true;
    case ErrorClass::io:
      return !is_disk_full(error);
    default:
      return false;
  }
}

}  // namespace pulsepack

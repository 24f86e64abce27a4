// A Python object as a store.
#pragma once

#include "support.h"

namespace pulsepack::python {

// Null unless `location` is one that pulsepack._stores has given to an object. The result holds no reference
// to that object, so any thread may drop it.
std::shared_ptr<Store> open_object_store(const std::string& location);

}  // namespace pulsepack::python

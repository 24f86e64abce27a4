// A Python object as a store, as far as the rounds of PULSELoCo need one.
#pragma once

#include "support.h"

namespace pulsepack::python {

// `object` is like a pulsepack.loco._key_values.KeyValueStore, and must outlive the result.
std::shared_ptr<Store> store_from(nb::handle object);

}  // namespace pulsepack::python

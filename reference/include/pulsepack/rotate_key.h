// Handing a signed run to a new key.
#pragma once

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct Rotated {
  std::uint64_t generation = 0;  // the first that the new key signed
  bool was_current = false;      // the run had been handed to this key already
};

// `writer.key` is the current key. Readers that trust it go on accepting the store.
PULSEPACK_API Rotated rotate_key(Store& store, const WriterOptions& writer, const SigningKey& new_key,
                                 const Runtime& runtime = {});

}  // namespace pulsepack

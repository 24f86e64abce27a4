// Falling back from one source of bytes to another, where the error policy allows it.
#pragma once

#include "pulsepack/error.h"
#include "pulsepack/options.h"

namespace pulsepack {

// Where bytes were to come from.
enum class Supplier {
  store,       // an object of the store
  peer,        // an object that another PULSELoCo trainer wrote
  local_base,  // local bytes that are only used to save a download
  scratch,     // temporary files
};

// Whether the error is the fault of `source`, so that another source may work. Never true of a cancellation.
bool can_replace(Supplier source, const Error& error);

// Call this in a catch block. Rethrows unless can_replace(), and otherwise tells the user the cause and the
// `cost` of going on.
void fall_back(Supplier source, const Error& error, const Runtime& runtime, std::string_view cost);

// False if `read` meets an object that needs a rewrite.
bool is_readable(const std::function<void()>& read);

}  // namespace pulsepack

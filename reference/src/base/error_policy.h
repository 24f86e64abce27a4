// The one table that says what may be done about an error, given its class and where it came from.
#pragma once

#include "pulsepack/error.h"
#include "pulsepack/options.h"

namespace pulsepack {

enum class ErrorOrigin {
  store,       // an object of the store, which the error names
  peer,        // an object that another PULSELoCo trainer wrote
  local_base,  // local bytes that are only used to save a download
  scratch,     // temporary files
  other,       // the caller's input and output
};

// An error that allows none of these is final.
enum class Recovery : unsigned {
  reload = 1,        // a newer chain may no longer need what failed
  other_source = 2,  // the same bytes may come from somewhere else
  rewrite = 4,       // the store lost or damaged an object, so writing it again would help
  retry_later = 8,   // it may pass without anyone changing the command
};

// Takes the origin to be the store if the error names an object.
bool allows(Recovery recovery, const Error& error);

// Whether the error is the fault of `source`, so that another source may work. Never true of a cancellation.
bool can_replace(ErrorOrigin source, const Error& error);

// Call this in a catch block. Rethrows unless can_replace(), and otherwise tells the user the cause and the
// `cost` of going on.
void fall_back(ErrorOrigin source, const Error& error, const Runtime& runtime, std::string_view cost);

// False if `read` meets an object that needs a rewrite.
bool is_readable(const std::function<void()>& read);

}  // namespace pulsepack

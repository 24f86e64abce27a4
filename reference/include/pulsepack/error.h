// The one exception type that the library throws for bad input and failed I/O.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "pulsepack/export.h"

namespace pulsepack {

// The classes of spec/errors.md. Each value is also the command line's exit code.
enum class ErrorClass {
  usage = 2,            // the caller asked for something that makes no sense
  io = 3,               // a local file operation failed
  corrupt = 4,          // stored bytes do not match their hash or size
  malformed = 5,        // intact bytes break a rule of the format
  unsupported = 6,      // a version, feature or encoding that this release does not know
  limit = 7,            // a size or count is past spec/limits.md
  mismatch = 8,         // decoded bytes do not match their checksum or digest
  wrong_base = 9,       // a delta was given bytes other than those it builds on
  conflict = 10,        // the chain changed so that the commit no longer applies
  not_found = 11,       // no such store or step
  missing = 12,         // an object that the chain names is absent
  pruned = 13,          // the step was dropped on purpose
  untrusted = 14,       // no signature, a bad one, or a foreign key
  rollback = 15,        // a chain that is older than, forked from or foreign to one seen before
  bad_checkpoint = 16,  // input that is half-written, inconsistent or changing
  unavailable = 17,     // a store could not be reached, after retries
  denied = 18,          // a store refused the credentials
  busy = 19,            // another process holds the directory's lock
  torn = 20,            // a pulled directory is between two steps
  cancelled = 21,       // the caller asked to stop
};

PULSEPACK_API std::string_view name_of(ErrorClass error_class);

// What failed.
enum class ErrorOrigin {
  store,    // the object of the store that Error::object() names
  listing,  // the store's listing
  engine,   // an inference server that a follower drives
  tensors,  // the caller's tensors, whose names, dtypes or shapes are not the step's
  other,    // the caller's input or output, or the state of the run
};

PULSEPACK_API std::string_view name_of(ErrorOrigin origin);

// What may be done about an error. One that allows none of these is final.
enum class Recovery : unsigned {
  reload = 1,        // a newer chain may no longer need what failed
  other_source = 2,  // the same bytes may come from somewhere else
  rewrite = 4,       // the store lost or damaged an object, so writing it again would help
  retry_later = 8,   // it may pass without anyone changing the command
};

enum class Advice;  // see advice.h

struct Hint {
  // NOLINTNEXTLINE(google-explicit-constructor): a list of hints reads as a list of advice
  Hint(Advice given, std::string about = {}) : advice(given), subject(std::move(about)) {}
  bool operator==(const Hint&) const = default;

  Advice advice;
  std::string subject;  // ready to print, if the advice has one
};

// Each is a way out by itself.
using Hints = std::vector<Hint>;

// what() is one line, safe to print on a terminal: what failed, and why. It names no flag or argument.
class PULSEPACK_API Error : public std::runtime_error {
 public:
  // With an `object`, the origin is the store.
  Error(ErrorClass error_class, const std::string& message, std::string object = {},
        std::error_code cause = {})
      : std::runtime_error(message),
        class_(error_class),
        origin_(object.empty() ? ErrorOrigin::other : ErrorOrigin::store),
        object_(std::move(object)),
        cause_(cause) {}

  ErrorClass error_class() const { return class_; }
  ErrorOrigin origin() const { return origin_; }
  // The key of the store object at fault, or empty.
  const std::string& object() const { return object_; }
  // What the operating system said, if a call to it failed.
  std::error_code cause() const { return cause_; }
  const Hints& hints() const { return hints_; }
  // The answer of the one policy that all of pulsepack follows.
  bool allows(Recovery recovery) const;

  // Copies that differ in one thing.
  Error with_class(ErrorClass error_class) const;
  Error with_message(const std::string& message) const;
  Error with_origin(ErrorOrigin origin, std::string object = {}) const;
  Error with_more_hints(const Hints& hints) const;

 private:
  ErrorClass class_;
  ErrorOrigin origin_;
  std::string object_;
  std::error_code cause_;
  Hints hints_;
};

}  // namespace pulsepack

// Things that a user should know although the operation goes on.
#pragma once

#include <string>
#include <string_view>

#include "pulsepack/error.h"

namespace pulsepack {

enum class NoticeKind {
  retry,        // something failed, and will be tried again
  fallback,     // something failed, and another source or method is used
  resumed,      // work goes on after an outage or an interruption
  waiting,      // for a folder, a lock or another process
  stale_chain,  // the chain is older than one seen before
  key_pinned,   // no key was given to trust, so the first one seen is used
  left_out,     // a checkpoint, file or tensor is not published, checked or updated
  unused,       // an option or a glob had no effect
  assumed,      // pulsepack chose something that the user may want otherwise
  changed,      // steps were abandoned or inserted, or a tag, policy or chain was replaced
  deleted,      // steps, files or checkpoints are gone
  left_behind,  // something stays that could be removed
  peer,         // another PULSELoCo trainer is late or was refused
};

PULSEPACK_API std::string_view name_of(NoticeKind kind);

struct Notice {
  NoticeKind kind = NoticeKind::retry;
  std::string text;  // like Error::what()
  Hints hints;

  // NOLINTNEXTLINE(google-explicit-constructor): a callback that only prints can take the text
  operator std::string_view() const { return text; }
};

}  // namespace pulsepack

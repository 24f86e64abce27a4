// What a loop that follows a store does after an error that may pass. Python's loops use it too.
#pragma once

#include "pulsepack/options.h"

namespace pulsepack {

class FollowRetries {
 public:
  using Seconds = std::chrono::duration<double>;

  explicit FollowRetries(Seconds interval) : interval_(interval), pause_(interval) {}

  void succeeded();
  // Returns the text of a notice, unless the last try failed in the same way.
  std::optional<std::string> failed(const Error& error);
  // The time until the next try.
  Seconds pause() const { return pause_; }

 private:
  Seconds interval_;
  Seconds pause_;
  std::string last_message_;
};

}  // namespace pulsepack

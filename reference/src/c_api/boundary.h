// What every function of the C ABI does at its edge: refuse null pointers, and turn exceptions into codes.
#pragma once

#include "base/fail.h"
#include "pulsepack/pulsepack.h"

namespace pulsepack::c_api {

// Call it inside a catch block. It keeps the message for this thread.
pulsepack_status note_failure() noexcept;

template <typename Action>
pulsepack_status guarded(Action&& action) noexcept {
  try {
    action();
    return PULSEPACK_OK;
  } catch (...) {
    return note_failure();
  }
}

template <typename T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorClass::usage, "`{}` must not be NULL", name);
  return pointer;
}

// Gives the caller the handle that `make` returns, or null if it throws.
template <typename Handle, typename Make>
pulsepack_status hand_out(Handle** out, std::string_view name, Make&& make) noexcept {
  return guarded([&] {
    *required(out, name) = nullptr;
    *out = make();
  });
}

}  // namespace pulsepack::c_api

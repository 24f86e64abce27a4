#include "c_api/boundary.h"

#include <exception>
#include <new>

namespace pulsepack::c_api {
namespace {

// Keeping the exception keeps its text, with no allocation that could fail in turn.
thread_local std::exception_ptr last_failure;
thread_local const char* last_message = "";

}  // namespace

pulsepack_status note_failure() noexcept {
  last_failure = std::current_exception();
  try {
    throw;
  } catch (const Error& error) {
    last_message = error.what();
    return static_cast<pulsepack_status>(error.error_class());
  } catch (const std::bad_alloc&) {
    last_message = "out of memory";
  } catch (const std::exception& error) {
    last_message = error.what();
  } catch (...) {
    last_message = "an exception of an unknown type was thrown";
  }
  return PULSEPACK_ERROR_INTERNAL;
}

}  // namespace pulsepack::c_api

const char* pulsepack_version() { return PULSEPACK_VERSION; }

const char* pulsepack_error_message() { return pulsepack::c_api::last_message; }

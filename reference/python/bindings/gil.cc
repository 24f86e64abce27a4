#include "gil.h"

#include <unistd.h>

#include <memory>

namespace pulsepack::python {
namespace {

[[noreturn]] void park() {
  while (true) ::pause();
}

// Inlined into a destructor, which may not unwind, it could lose its guard.
[[gnu::noinline]] void retake_gil(PyThreadState* state) {
  call_python([&] { PyEval_RestoreThread(state); });
}

}  // namespace

ParkIfKilled::~ParkIfKilled() {
  // Killing a thread is the only unwinding that counts as no exception.
  if (!has_survived_ && std::uncaught_exceptions() == exceptions_) park();
}

GilReleased::~GilReleased() { retake_gil(state_); }

void with_gil(const std::function<void()>& call) {
  if (Py_IsInitialized() == 0) park();
  PyGILState_STATE state{};
  call_python([&] { state = PyGILState_Ensure(); });
  const std::unique_ptr<PyGILState_STATE, void (*)(PyGILState_STATE*)> release(
      &state, [](PyGILState_STATE* held) { PyGILState_Release(*held); });
  call_python(call);
}

}  // namespace pulsepack::python

#include "gil.h"

#include <unistd.h>

#include <memory>

namespace pulsepack::python {
namespace {

[[noreturn]] void park() {
  while (true) ::pause();
}

// Not inlined: inside a noexcept destructor, the compiler may drop the cleanup that runs ParkIfKilled.
[[gnu::noinline]] void retake_gil(PyThreadState* state) {
  call_python([&] { PyEval_RestoreThread(state); });
}

}  // namespace

ParkIfKilled::~ParkIfKilled() {
  // Unwinding without a C++ exception means that the thread is being killed.
  if (!has_survived_ && std::uncaught_exceptions() == exceptions_) park();
}

GilReleased::~GilReleased() { retake_gil(state_); }

void with_gil(const std::function<void()>& call) {
  if (Py_IsInitialized() == 0) park();
  PyGILState_STATE state{};
  call_python([&] { state = PyGILState_Ensure(); });
  const std::unique_ptr<PyGILState_STATE, void (*)(PyGILState_STATE*)> release(
      &state, [](PyGILState_STATE* taken) { PyGILState_Release(*taken); });
  call_python(call);
}

}  // namespace pulsepack::python

// Giving up and taking the GIL in a thread that may outlive the interpreter.
#pragma once

#include <Python.h>

#include <exception>
#include <functional>

namespace pulsepack::python {

// An interpreter that is ending kills each thread that wants the GIL, by unwinding its stack. That would
// abort the process at our first destructor or catch-all, so the thread stops here instead, for good.
class ParkIfKilled {
 public:
  ParkIfKilled() = default;
  ParkIfKilled(const ParkIfKilled&) = delete;
  ~ParkIfKilled();

  void survived() { has_survived_ = true; }

 private:
  int exceptions_ = std::uncaught_exceptions();
  bool has_survived_ = false;
};

// Runs Python code, which may give up the GIL and take it again.
template <typename Call>
void call_python(const Call& call) {
  ParkIfKilled guard;
  call();
  guard.survived();
}

class GilReleased {
 public:
  GilReleased() : state_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  ~GilReleased();

 private:
  PyThreadState* state_;
};

// Runs `call` with the GIL, from any thread.
void with_gil(const std::function<void()>& call);

}  // namespace pulsepack::python

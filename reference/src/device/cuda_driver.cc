#include "device/cuda_driver.h"

#include <dlfcn.h>

#include "base/fail.h"

namespace pulsepack::cuda {

void* find_function(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr)
    fail(ErrorClass::io, "a tensor is on a GPU, but libcuda.so.1 with {} is missing", name);
  return function;
}

std::string describe_status(const char* function, int status) {
  const char* text = nullptr;
  Call<int, const char**>("cuGetErrorString").status(status, &text);
  return fmt::format("{}: {} (CUDA error {})", function, text == nullptr ? "unknown" : text, status);
}

void fail_with_status(const char* function, int status) {
  fail(ErrorClass::io, "a GPU failed in {}", describe_status(function, status));
}

const Driver& driver() {
  static const Driver functions;
  return functions;
}

}  // namespace pulsepack::cuda

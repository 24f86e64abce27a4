#include "kernels/x86.h"

#ifdef __x86_64__
#include <cpuid.h>

namespace pulsepack {

bool has_sha_instructions() {
  // In a virtual machine, cpuid takes microseconds.
  static const bool has_them = [] {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ebx & bit_SHA) != 0;
  }();
  return has_them;
}

bool has_fast_pdep() { return __builtin_cpu_is("amdfam15h") == 0 && __builtin_cpu_is("amdfam17h") == 0; }

}  // namespace pulsepack
#endif

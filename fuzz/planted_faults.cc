// A target that fails on purpose, in the way that its input names. It shows that each detector is on.
#include <climits>

#include "base/fail.h"
#include "harness.h"
#include "kernels/kernel_set.h"

namespace pulsepack::fuzz {
namespace {

void fuzz_planted_faults(ByteView input) {
  const std::string_view fault = text_of(input);
  if (fault == "overrun") {
    // The read is the library's, so this also shows that the library is instrumented.
    Bytes sum(input.size() + 1);
    available_kernels().back().xor_bytes({input.data(), sum.size()}, sum, sum.data());
  }
  if (fault == "overflow") fail(ErrorClass::limit, "{}", INT_MAX + static_cast<int>(input.size()));
  if (fault == "exception") throw std::out_of_range("planted");
  if (fault == "message") fail(ErrorClass::malformed, "two\nlines");
  if (fault == "refusal") require_success([] { fail(ErrorClass::malformed, "planted"); });
  if (fault == "kernels") same_on_all_kernels([] { return Bytes(kernels().name.size()); });
}

const Target kPlantedFaults("planted_faults", fuzz_planted_faults);

}  // namespace
}  // namespace pulsepack::fuzz

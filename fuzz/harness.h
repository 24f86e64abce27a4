// What the fuzz targets share. They are all in one program, and PULSEPACK_FUZZ_TARGET picks one.
#pragma once

#include <functional>

#include "base/bytes.h"
#include "pulsepack/error.h"
#include "pulsepack/options.h"

namespace pulsepack::fuzz {

// Define one at namespace scope in targets/NAME.cc. A target may throw Error, which counts as a refusal.
struct Target {
  Target(std::string_view name, void (*run)(ByteView input));
};

// Reports a finding unless `holds`.
void require(bool holds, std::string_view what);

// Runs `action`, and returns the class of the Error that it threw, whose message must be fit for a terminal.
std::optional<ErrorClass> refusal_of(const std::function<void()>& action);

// Runs `action` on input that is valid, so that an Error is a finding.
void require_success(const std::function<void()>& action);

// Runs `compute` with each set of kernels that the machine has. All must give the same bytes or refusal.
Bytes same_on_all_kernels(const std::function<Bytes()>& compute);

// One thread, so that an input always takes the same path.
const Runtime& single_thread();

struct NamedBytes {
  std::string name;
  Bytes bytes;
};

// Takes apart an input that holds several files. See `bundle` in seeds.py.
std::vector<NamedBytes> unbundle(ByteView input);

}  // namespace pulsepack::fuzz

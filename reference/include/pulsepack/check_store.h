// Finding out whether a store can do what pulsepack needs.
#pragma once

#include "pulsepack/error.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct StoreCheck {
  enum class Outcome { passed, failed, skipped };

  std::string name;  // credentials, read, create, conditional replace, range, list or delete
  Outcome outcome = Outcome::passed;
  std::string detail;  // where the credentials came from; or why the check failed or was skipped
  std::optional<ErrorClass> error_class;
  Hints hints;
};

PULSEPACK_API std::string_view name_of(StoreCheck::Outcome outcome);

// Works under a new key in probes/, which it removes, and leaves the rest of the store alone.
PULSEPACK_API std::vector<StoreCheck> check_store(Store& store, const Runtime& runtime = {});

}  // namespace pulsepack

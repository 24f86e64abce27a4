// The tags that keep a parent's step for its forks (spec/origins.md).
#pragma once

#include "repository/chain_view.h"

namespace pulsepack {

// The name of the pin that this fork, at this place, has in `parent`.
std::string pin_name_in(const Repository& parent, const Repository& fork, const RunId& run);

// Tags the step, and returns its record as it was at that commit. `key` is used only if the parent is signed.
StepRecord set_pin(const Repository& parent, const std::string& name, const StepSelector& step,
                   const std::optional<SigningKey>& key, const Runtime& runtime);

// False if there was none.
bool remove_pin(const Repository& parent, const std::string& name, const std::optional<SigningKey>& key,
                const Runtime& runtime);

}  // namespace pulsepack

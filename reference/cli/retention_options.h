// The options that state a retention policy.
#pragma once

#include "command.h"
#include "pulsepack/options.h"

namespace pulsepack::cli {

// --keep-steps, --keep-anchors, --keep-every and --keep-files. The first that is given sets `retention` to
// `defaults`.
void add_retention_options(Command& command, std::optional<Retention>& retention, const Retention& defaults);

}  // namespace pulsepack::cli

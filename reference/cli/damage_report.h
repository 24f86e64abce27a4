// How `verify` and `repair` show the damage in a store.
#pragma once

#include "console.h"
#include "pulsepack/verify.h"

namespace pulsepack::cli {

// Prints `json` with the damage's fields added, or `text` and then a line for each fault. If there is damage,
// throws an Error of its class that ends in `advice`.
void report_damage(Console& console, Json& json, std::string text, const Damage& damage,
                   std::string_view advice);

}  // namespace pulsepack::cli

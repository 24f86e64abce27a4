// A fork's origin in the JSON of several verbs.
#pragma once

#include <nlohmann/json.hpp>

#include "pulsepack/origin.h"

namespace pulsepack::cli {

// Null for a run without one.
inline nlohmann::ordered_json origin_json(const std::optional<Origin>& origin) {
  if (!origin) return nullptr;
  nlohmann::ordered_json json = {{"location", origin->location}};
  for (const char* name : {"commit", "run", "manifest", "step", "pin"}) json[name] = nullptr;
  if (origin->is_on_hub()) {
    json["commit"] = origin->commit;
    return json;
  }
  json.update(
      {{"run", origin->run.hex()}, {"manifest", origin->manifest.hex()}, {"step", number_of(origin->step)}});
  if (!origin->pin.empty()) json["pin"] = origin->pin;
  return json;
}

}  // namespace pulsepack::cli

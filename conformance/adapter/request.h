// Reading the fields of a request.
#pragma once

#include <nlohmann/json.hpp>

#include "pulsepack/keys.h"

namespace pulsepack {

using Json = nlohmann::json;

inline std::string text_at(const Json& request, const char* field) {
  return request.at(field).get<std::string>();
}

template <typename Value>
std::optional<Value> hex_at(const Json& request, const char* field) {
  if (request.at(field).is_null()) return std::nullopt;
  return Value::from_hex(text_at(request, field)).value();
}

inline std::optional<SigningKey> key_of(const Json& request) {
  const auto seed = hex_at<FixedBytes<32, struct SeedTag>>(request, "key");
  return seed ? std::optional(SigningKey::from_seed(seed->bytes)) : std::nullopt;
}

}  // namespace pulsepack

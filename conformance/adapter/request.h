// Reading the fields of a request.
#pragma once

#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/file.h"
#include "pulsepack/delta_file.h"
#include "pulsepack/keys.h"
#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

using Json = nlohmann::json;

inline std::string text_at(const Json& request, const char* field) {
  return request.at(field).get<std::string>();
}

inline std::uint64_t number_at(const Json& request, const char* field) {
  return std::stoull(text_at(request, field));
}

inline std::optional<Step> step_of(const Json& request) {
  if (request.at("step").is_null()) return std::nullopt;
  return Step{number_at(request, "step")};
}

inline Bytes bytes_at(const Json& request, const char* field) {
  return read_file(text_at(request, field), kGiB);
}

inline ByteSource source_at(const Json& request, const char* field) {
  const auto file = std::make_shared<File>(File::open(text_at(request, field)));
  return [file, offset = std::uint64_t{0}](MutableByteView buffer) mutable {
    const std::size_t count = file->read_some_at(offset, buffer);
    offset += count;
    return count;
  };
}

// Retries at once, since the runner's servers do not get better with time.
inline Runtime impatient() {
  return {.sleep = [](std::chrono::milliseconds) {}};
}

// A URL would lead past the runner's endpoint, to a real server.
inline std::string origin_directory(const Json& value) {
  std::string directory = value.get<std::string>();
  if (directory.find("://") != std::string::npos)
    throw std::invalid_argument("an origin must be a directory");
  return directory;
}

inline std::shared_ptr<Store> store_at(const Json& request, const char* field) {
  std::string location = text_at(request, field);
  if (location.starts_with("s3://"))
    location += "?anonymous=true&region=us-east-1&addressing=path&endpoint=" + text_at(request, "endpoint");
  NetworkOptions network;
  for (const Json& origin : request.value("origins", Json::array()))
    network.origins.push_back(origin_directory(origin));
  return open_store(location, network, impatient());
}

template <typename Value>
std::optional<Value> hex_at(const Json& request, const char* field) {
  if (request.at(field).is_null()) return std::nullopt;
  return Value::from_hex(text_at(request, field)).value();
}

inline StepSelector selector_of(const Json& request) {
  StepSelector selector{step_of(request), hex_at<Digest>(request, "manifest")};
  if (!request.value("tag", Json()).is_null()) selector.tag = text_at(request, "tag");
  return selector;
}

inline std::optional<SigningKey> key_of(const Json& request, const char* field = "key") {
  const auto seed = hex_at<FixedBytes<32, struct SeedTag>>(request, field);
  return seed ? std::optional(SigningKey::from_seed(seed->bytes)) : std::nullopt;
}

}  // namespace pulsepack

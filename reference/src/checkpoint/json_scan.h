// The JSON inside checkpoints, read as a stream so that no document tree is built.
#pragma once

#include <functional>
#include <string>

#include "pulsepack/types.h"

namespace pulsepack {

// One value, or the end of an object or array. The views last only for the call.
struct JsonEvent {
  enum class Kind { object, array, end, string, whole_number, null, other };
  Kind kind = Kind::other;
  unsigned depth = 0;        // the number of objects and arrays around the value
  std::string_view key;      // if the value is a member of an object
  std::string_view text;     // of a string
  std::uint64_t number = 0;  // of a whole number, which is never negative
};

// Skips a BOM, and padding of NULs and white space at the end. Throws `bad_checkpoint` or `limit`, with a
// message that leaves naming the file to the caller.
void scan_json(ByteView json, const std::function<void(const JsonEvent&)>& visit);

// UTF-8 text as a JSON string, with its quotes.
std::string json_string(std::string_view text);

// The one reader of shard indexes, such as model.safetensors.index.json. Calls `take` for each entry of the
// weight_map, and returns false if there is none. Throws as scan_json() does.
bool read_shard_index(ByteView index,
                      const std::function<void(std::string_view tensor, std::string_view shard)>& take);

}  // namespace pulsepack

// The one reader of shard indexes, such as model.safetensors.index.json.
#pragma once

#include <functional>

#include "pulsepack/types.h"

namespace pulsepack {

// Calls `take` for each entry of the index's weight_map, and returns false if it has none.
// Throws `bad_checkpoint` or `limit`.
bool read_shard_index(ByteView index,
                      const std::function<void(std::string_view tensor, std::string_view shard)>& take);

}  // namespace pulsepack

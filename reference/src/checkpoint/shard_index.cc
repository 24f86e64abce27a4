#include "checkpoint/shard_index.h"

#include <climits>

#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/json_scan.h"

namespace pulsepack {

bool read_shard_index(ByteView index,
                      const std::function<void(std::string_view tensor, std::string_view shard)>& take) {
  bool has_map = false;
  bool in_map = false;
  scan_json(index, [&](const JsonEvent& event) {
    if (event.depth == 1) in_map = event.key == "weight_map" && event.kind == JsonEvent::Kind::object;
    has_map = has_map || in_map;
    if (!in_map || event.depth != 2) return;
    if (event.kind != JsonEvent::Kind::string || event.text.size() > PATH_MAX)
      fail(ErrorClass::bad_checkpoint, "it gives no file name for tensor {}", quote(event.key));
    take(event.key, event.text);
  });
  return has_map;
}

}  // namespace pulsepack

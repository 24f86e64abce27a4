// The objects of PULSELoCo as JSON, for `inspect`.
#pragma once

#include "console.h"
#include "format/object.h"

namespace pulsepack::cli {

bool is_loco_kind(ObjectKind kind);

// A contribution, with its packs or without, a round or a snapshot.
Json loco_json(ByteView object, const std::optional<PublicKey>& trust);

}  // namespace pulsepack::cli

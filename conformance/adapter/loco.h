// The operations of the `loco` profile.
#pragma once

#include "request.h"

namespace pulsepack {

Json serve_loco_contribute(const Json& request);
Json serve_loco_step(const Json& request);
Json serve_loco_replay(const Json& request);

}  // namespace pulsepack

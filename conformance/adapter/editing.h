// The operations of the optional profile `editing`.
#pragma once

#include "request.h"

namespace pulsepack {

Json serve_insert(const Json& request);
Json serve_restate(const Json& request);
Json serve_rotate(const Json& request);
Json serve_set_tag(const Json& request);
Json serve_remove_tag(const Json& request);

}  // namespace pulsepack

// The operations of the optional profiles `held`, `pruning` and `mirrors`.
#pragma once

#include "request.h"

namespace pulsepack {

Json serve_apply(const Json& request);
Json serve_pull(const Json& request);
Json serve_prune(const Json& request);
Json serve_compact(const Json& request);
Json serve_verify(const Json& request);
Json serve_copy(const Json& request);
Json serve_repair(const Json& request);
Json serve_recover(const Json& request);

}  // namespace pulsepack

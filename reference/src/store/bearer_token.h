// Which web servers get the token in the environment, which was not given for any one store.
#pragma once

#include "store/url.h"

namespace pulsepack {

// PULSEPACK_TOKEN, if PULSEPACK_TOKEN_HOSTS names the server, or names none and the server speaks TLS.
// Otherwise empty.
std::string environment_token_for(const Url& server);

// What to do when a server that got no credentials refuses a request.
std::string advice_without_token(const Url& server);

}  // namespace pulsepack

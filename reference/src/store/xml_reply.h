// The XML that buckets and token services answer with.
#pragma once

#include <vector>

#include "pulsepack/store.h"
#include "store/http.h"

namespace pulsepack {

// The text of the first element with this name, at any depth. Empty if there is none.
std::string xml_field(ByteView document, const char* name);

// A word such as "AccessDenied", or nothing.
std::string error_code_in(ByteView document);
// A server's own words, escaped and shortened, and without `secrets` or anything else that looks like one.
std::string quote_server(std::string message, std::span<const std::string> secrets = {});
// HTTP 403 AccessDenied: "Access Denied". The rest of an error is never used, as it can quote credentials.
std::string describe_answer(const HttpResponse& response, std::span<const std::string> secrets = {});

struct ListingPage {
  std::vector<ListedObject> objects;  // under their full keys
  std::vector<std::string> folders;   // likewise, each with a slash at its end
  std::string next_token;             // empty on the last page
};

// Empty if this is not a whole answer to ListObjectsV2.
std::optional<ListingPage> parse_listing(ByteView document);

}  // namespace pulsepack

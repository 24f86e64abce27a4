// The parts of a URL, and percent-encoding.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pulsepack {

// Names and values, not encoded.
using QueryParameters = std::vector<std::pair<std::string, std::string>>;

// All parts are as written, but for the scheme, which is in lower case.
struct Url {
  std::string scheme;
  std::string userinfo;
  std::string authority;  // host and port
  std::string path;       // empty, or starts with a slash
  std::string query;

  // Empty unless the text starts with `SCHEME://`.
  static std::optional<Url> parse(std::string_view text);

  // Whether this is an http or https URL with a well-formed host and port.
  bool is_http() const;
  // As a Host header gives it: in lower case, and without a default port.
  std::string host() const;
  // Without the userinfo and the query, which may be secret.
  std::string public_text() const { return scheme + "://" + authority + path; }
};

// Encodes every byte but A-Z, a-z, 0-9, "-._~" and those in `keep`.
std::string percent_encode(std::string_view text, std::string_view keep = {});
// Leaves a stray '%' as it is.
std::string percent_decode(std::string_view text);

QueryParameters parse_query(std::string_view query);
// Encoded and sorted, as request signatures need it.
std::string canonical_query(const QueryParameters& parameters);

std::string to_base64(std::string_view bytes);

}  // namespace pulsepack

#include "store/url.h"

#include <openssl/evp.h>

#include <fmt/core.h>

#include <algorithm>

#include "base/bytes.h"
#include "pulsepack/types.h"
#include "store/settings.h"

namespace pulsepack {
namespace {

// Removes and returns what comes before the first of `stops`.
std::string_view take_until(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

}  // namespace

std::optional<Url> Url::parse(std::string_view text) {
  const std::string_view scheme = take_until(text, ":");
  if (!is_word(scheme, "+-") || !text.starts_with("://")) return std::nullopt;
  text.remove_prefix(3);
  Url url{.scheme = lower_case(scheme)};
  std::string_view authority = take_until(text, "/?#");
  if (const std::size_t at = authority.rfind('@'); at != std::string_view::npos) {
    url.userinfo = authority.substr(0, at);
    authority.remove_prefix(at + 1);
  }
  url.authority = authority;
  url.path = take_until(text, "?#");
  if (text.starts_with('?')) url.query = take_until(text, "#").substr(1);
  return url;
}

bool Url::is_http() const {
  std::string_view host = authority;
  const std::size_t colon = host.rfind(':');
  if (colon != std::string_view::npos && !host.ends_with(']')) {
    if (parse_decimal(host.substr(colon + 1)).value_or(UINT64_MAX) > UINT16_MAX) return false;
    host = host.substr(0, colon);
  }
  const bool is_ipv6 = host.starts_with('[') && host.ends_with(']');
  return (scheme == "http" || scheme == "https") && is_word(host, is_ipv6 ? "[]:.%" : "-._");
}

std::string Url::host() const {
  std::string name = lower_case(authority);
  if (name.ends_with(scheme == "https" ? ":443" : ":80")) name.erase(name.rfind(':'));
  return name;
}

std::string percent_encode(std::string_view text, std::string_view keep) {
  std::string encoded;
  for (const char c : text) {
    if (is_word({&c, 1}, "-._~") || keep.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<std::uint8_t>(c));
    }
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    std::uint8_t byte = 0;
    const bool escaped = text.front() == '%' && parse_hex(text.substr(1, 2), {&byte, 1});
    decoded += escaped ? static_cast<char>(byte) : text.front();
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

QueryParameters parse_query(std::string_view query) {
  QueryParameters parameters;
  while (!query.empty()) {
    std::string_view rest = take_until(query, "&");
    if (!query.empty()) query.remove_prefix(1);
    if (rest.empty()) continue;
    const std::string_view name = take_until(rest, "=");
    parameters.emplace_back(percent_decode(name), percent_decode(rest.substr(rest.empty() ? 0 : 1)));
  }
  return parameters;
}

std::string canonical_query(const QueryParameters& parameters) {
  QueryParameters encoded;
  for (const auto& [name, value] : parameters)
    encoded.emplace_back(percent_encode(name), percent_encode(value));
  std::ranges::sort(encoded);
  std::string query;
  for (const auto& [name, value] : encoded)
    query += fmt::format("{}{}={}", query.empty() ? "" : "&", name, value);
  return query;
}

std::string to_base64(std::string_view bytes) {
  Bytes encoded(4 * divide_up(bytes.size(), 3) + 1);
  encoded.resize(EVP_EncodeBlock(encoded.data(), bytes_of(bytes).data(), static_cast<int>(bytes.size())));
  return std::string(text_of(encoded));
}

}  // namespace pulsepack

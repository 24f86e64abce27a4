#include "store/bearer_token.h"

#include <algorithm>
#include <sstream>

#include "base/fail.h"
#include "store/settings.h"

namespace pulsepack {
namespace {

bool may_have_token(const Url& server) {
  std::string hosts = environment("PULSEPACK_TOKEN_HOSTS");
  if (hosts.empty()) return server.scheme == "https";
  std::ranges::replace(hosts, ',', ' ');
  std::istringstream entries(hosts);
  bool is_named = false;
  for (std::string entry; entries >> entry;) {
    const std::optional<Url> host =
        Url::parse(entry.find("://") == std::string::npos ? "https://" + entry : entry);
    // Not quoted: it may be the token, in the wrong variable.
    if (!host || !host->is_http() || !host->userinfo.empty() || host->path.size() > 1 ||
        !host->query.empty()) {
      fail(ErrorClass::usage,
           "PULSEPACK_TOKEN_HOSTS must list servers without paths, as in "
           "models.example.org,http://cache:8080");
    }
    is_named = is_named || (host->scheme == server.scheme && host->host() == server.host());
  }
  return is_named;
}

}  // namespace

std::string environment_token_for(const Url& server) {
  const std::string token = environment("PULSEPACK_TOKEN");
  return !token.empty() && may_have_token(server) ? token : "";
}

std::string advice_without_token(const Url& server) {
  const bool is_plain = server.scheme == "http";
  const std::string entry = server.scheme + "://" + server.host();
  if (environment("PULSEPACK_TOKEN").empty()) {
    return "if it needs a token, set PULSEPACK_TOKEN" +
           (is_plain ? fmt::format(", and use https or add {} to PULSEPACK_TOKEN_HOSTS", entry) : "");
  }
  return fmt::format("PULSEPACK_TOKEN was not sent to it: {}add {} to PULSEPACK_TOKEN_HOSTS",
                     is_plain ? "use https, or to send it unencrypted, " : "", entry);
}

}  // namespace pulsepack

#include <fmt/core.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <sstream>

#include "base/sha256.h"
#include "servers/environment.h"
#include "servers/fake_service.h"

namespace pulsepack::test {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::string authorization_field(const std::string& authorization, const std::string& name) {
  const std::size_t start = authorization.find(name + "=");
  if (start == std::string::npos) return {};
  const std::string rest = authorization.substr(start + name.size() + 1);
  return rest.substr(0, rest.find(','));
}

std::string expected_signature(const Request& request, const std::string& family, const std::string& prefix,
                               const std::string& scope, const std::string& signed_names) {
  std::vector<std::string> parameters = split(request.query, '&');
  std::ranges::sort(parameters);
  std::ostringstream canonical;
  canonical << request.method << '\n' << request.path << '\n';
  for (std::size_t i = 0; i < parameters.size(); ++i) canonical << (i == 0 ? "" : "&") << parameters[i];
  canonical << '\n';
  for (const std::string& name : split(signed_names, ';'))
    canonical << name << ':' << request.header(name) << '\n';
  canonical << '\n' << signed_names << '\n' << request.header(prefix + "content-sha256");

  std::vector<std::string> messages = split(scope, '/');
  messages.push_back(family + "-HMAC-SHA256\n" + request.header(prefix + "date") + "\n" + scope + "\n" +
                     sha256(bytes_of(canonical.str())).hex());
  std::string key = family + kSecretKey;
  for (const std::string& message : messages) {
    std::array<std::uint8_t, 32> mac{};
    HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(message).data(), message.size(),
         mac.data(), nullptr);
    key = text_of(mac);
  }
  return to_hex(bytes_of(key));
}

}  // namespace

std::optional<Reply> check_signature(Service service, const Quirks& quirks, const Request& request) {
  const std::string authorization = request.header("authorization");
  if (authorization.empty()) {
    const bool is_read = request.method == "GET" || request.method == "HEAD";
    if (is_read && quirks.allows_anonymous_reads) return std::nullopt;
    return error_reply(403, "AccessDenied");
  }
  const bool is_gcs = service == Service::gcs;
  const std::string family = is_gcs ? "GOOG4" : "AWS4";
  const std::string prefix = is_gcs ? "x-goog-" : "x-amz-";
  const std::string signed_names = authorization_field(authorization, "SignedHeaders");
  const std::vector<std::string> names = split(signed_names, ';');
  for (const auto& header : request.headers) {
    const std::string& name = header.first;
    if (is_gcs && name.starts_with("x-amz-")) return error_reply(400, "ExcessHeaderValues");
    if ((name == "host" || name.starts_with(prefix)) && std::ranges::count(names, name) != 1) {
      return error_reply(403, "AccessDenied");
    }
  }
  const std::string credential = authorization_field(authorization, "Credential");
  if (!credential.starts_with(std::string(kAccessKey) + "/")) return error_reply(403, "InvalidAccessKeyId");
  const std::string scope =
      fmt::format("{}/{}", request.header(prefix + "date").substr(0, 8),
                  is_gcs ? "auto/storage/goog4_request" : quirks.region + "/s3/aws4_request");
  if (!authorization.starts_with(family + "-HMAC-SHA256 ") || !credential.ends_with("/" + scope)) {
    Reply reply = error_reply(400, "AuthorizationHeaderMalformed");
    if (!is_gcs) reply.headers["x-amz-bucket-region"] = quirks.region;
    return reply;
  }
  if (authorization_field(authorization, "Signature") !=
      expected_signature(request, family, prefix, scope, signed_names)) {
    return error_reply(403, "SignatureDoesNotMatch");
  }
  if (request.header(prefix + "security-token") != quirks.session_token)
    return error_reply(400, "ExpiredToken");
  if (request.header(prefix + "content-sha256") != sha256(bytes_of(request.body)).hex()) {
    return error_reply(400, "XAmzContentSHA256Mismatch");
  }
  return std::nullopt;
}

}  // namespace pulsepack::test

#include "store/signer.h"

#include <fmt/chrono.h>
#include <openssl/hmac.h>

#include "base/fail.h"
#include "base/sha256.h"

namespace pulsepack {
namespace {

struct SignatureNames {
  std::string family;
  std::string header_prefix;
  std::string service;
  std::string terminator;
};

std::string hmac_sha256(const std::string& key, const std::string& message) {
  Digest mac;
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(message).data(), message.size(),
           mac.bytes.data(), nullptr) == nullptr) {
    throw std::runtime_error("OpenSSL could not compute an HMAC");
  }
  return std::string(text_of(mac.bytes));
}

std::string compact_timestamp(WallTime time) {
  return fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(time.time_since_epoch().count()));
}

}  // namespace

void sign_request(HttpRequest& request, const Url& url, const std::string& body_sha256,
                  const Credentials& credentials, const SigningScope& scope) {
  const SignatureNames names = scope.provider == Provider::gcs
                                   ? SignatureNames{"GOOG4", "x-goog-", "storage", "goog4_request"}
                                   : SignatureNames{"AWS4", "x-amz-", scope.aws_service, "aws4_request"};
  const std::string timestamp = compact_timestamp(scope.time);
  const std::string day = timestamp.substr(0, 8);
  HttpHeaders& headers = request.headers;
  headers["host"] = url.host();
  headers[names.header_prefix + "date"] = timestamp;
  headers[names.header_prefix + "content-sha256"] = body_sha256;
  if (!credentials.session_token.empty())
    headers[names.header_prefix + "security-token"] = credentials.session_token;

  std::string signed_names;
  std::string signed_lines;
  for (const auto& [name, value] : headers) {
    const bool is_write_condition = request.method == "PUT" && name.starts_with("if-");
    // Ceph refuses a Content-Type that is not signed.
    const bool is_signed =
        name == "host" || name.starts_with("content-") || name.starts_with(names.header_prefix);
    if (!is_signed && !is_write_condition) continue;
    signed_names += (signed_names.empty() ? "" : ";") + name;
    signed_lines += fmt::format("{}:{}\n", name, value);
  }
  const std::string canonical_request = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, url.path,
                                                    url.query, signed_lines, signed_names, body_sha256);

  const std::string algorithm = names.family + "-HMAC-SHA256";
  const std::string scope_text =
      fmt::format("{}/{}/{}/{}", day, scope.region, names.service, names.terminator);
  const std::string statement = fmt::format("{}\n{}\n{}\n{}", algorithm, timestamp, scope_text,
                                            sha256(bytes_of(canonical_request)).hex());
  std::string key = names.family + credentials.secret_key;
  for (const std::string& part : {day, scope.region, names.service, names.terminator})
    key = hmac_sha256(key, part);
  headers["authorization"] =
      fmt::format("{} Credential={}/{}, SignedHeaders={}, Signature={}", algorithm, credentials.access_key,
                  scope_text, signed_names, to_hex(bytes_of(hmac_sha256(key, statement))));
}

}  // namespace pulsepack

#include <openssl/pem.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "store/credential_sources.h"
#include "store/retries.h"
#include "store/settings.h"
#include "store/xml_reply.h"

namespace pulsepack {
namespace {

constexpr const char* kGoogleTokenUrl = "https://oauth2.googleapis.com/token";

std::string to_base64url(std::string_view bytes) {
  std::string text = to_base64(bytes);
  std::erase(text, '=');
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return text;
}

// Empty unless `pem` is an RSA private key.
std::string sign_rs256(const std::string& pem, const std::string& message) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(text.get(), nullptr, no_passphrase, nullptr), EVP_PKEY_free);
  if (!key || EVP_PKEY_is_a(key.get(), "RSA") == 0) return {};
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  Bytes signature(EVP_PKEY_get_size(key.get()));
  std::size_t size = signature.size();
  const bool is_signed =
      EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, key.get()) == 1 &&
      EVP_DigestSign(context.get(), signature.data(), &size, bytes_of(message).data(), message.size()) == 1;
  return is_signed ? std::string(text_of(signature).substr(0, size)) : "";
}

std::string assertion_of(const JsonFields& account, const fs::path& file) {
  constexpr std::int64_t kLifetime = 3600;
  const std::int64_t now = wall_time().time_since_epoch().count();
  nlohmann::json header = {{"alg", "RS256"}, {"typ", "JWT"}};
  if (!account("private_key_id").empty()) header["kid"] = account("private_key_id");
  const nlohmann::json claims = {{"iss", account("client_email")},
                                 {"scope", "https://www.googleapis.com/auth/devstorage.read_write"},
                                 {"aud", kGoogleTokenUrl},
                                 {"iat", now},
                                 {"exp", now + kLifetime}};
  const std::string message = to_base64url(header.dump()) + '.' + to_base64url(claims.dump());
  const std::string signature = sign_rs256(account("private_key"), message);
  if (signature.empty() || account("client_email").empty())
    fail(ErrorClass::usage, "{} lacks a client_email, or a private_key that is an RSA key in PEM",
         quote(file.native()));
  return message + '.' + to_base64url(signature);
}

QueryParameters grant_in(const JsonFields& field, const fs::path& file) {
  const std::string type = field("type");
  if (type == "service_account")
    return {{"grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"},
            {"assertion", assertion_of(field, file)}};
  if (type == "authorized_user") {
    return {{"grant_type", "refresh_token"},
            {"client_id", field("client_id")},
            {"client_secret", field("client_secret")},
            {"refresh_token", field("refresh_token")}};
  }
  if (type.empty()) fail(ErrorClass::usage, "{} is not a JSON object with a \"type\"", quote(file.native()));
  fail(ErrorClass::unsupported,
       "{} has credentials of the type {}; use a service_account or authorized_user file, or an HMAC key, or "
       "add ?anonymous=true for a public bucket",
       quote(file.native()), quote(type));
}

Credentials exchange_file(const fs::path& file, Fetcher& fetcher) {
  const JsonFields field = json_fields(read_file(file, kMaxCredentialText));
  const std::string form = canonical_query(grant_in(field, file));
  const HttpRequest request{"POST",
                            parse_endpoint(first_set({field("token_uri"), kGoogleTokenUrl})).public_text(),
                            {{"content-type", "application/x-www-form-urlencoded"}},
                            bytes_of(form)};
  const HttpResponse response =
      Retries(fetcher, request.url).until_answered([&] { return fetcher.perform(request); });
  const std::string source = "the token service " + quote(request.url);
  if (!response.succeeded()) {
    const JsonFields reply = json_fields(response.body);
    fail(ErrorClass::denied,
         "{} refused the credentials in {} (HTTP {}: {}); make a new key, or log in again", source,
         quote(file.native()), response.status,
         quote_server(reply("error") + " " + reply("error_description"),
                      std::array{field("client_secret"), field("refresh_token")}));
  }
  Credentials credentials = google_token_in(response.body, source);
  credentials.quota_project =
      first_set({environment("GOOGLE_CLOUD_QUOTA_PROJECT"), field("quota_project_id")});
  return credentials;
}

}  // namespace

Credentials google_token_in(ByteView reply, const std::string& source) {
  constexpr std::uint64_t kLongestLifetime = 86'400;
  const JsonFields field = json_fields(reply);
  Credentials credentials{.bearer_token = field("access_token")};
  if (credentials.is_anonymous()) fail(ErrorClass::denied, "{} gave no access_token", source);
  if (const std::optional<std::uint64_t> seconds = parse_decimal(field("expires_in")))
    credentials.expiry = wall_time() + std::chrono::seconds(std::min(*seconds, kLongestLifetime));
  return credentials;
}

std::optional<Credentials> named_google_credentials(Fetcher& fetcher) {
  const std::string file = environment("GOOGLE_APPLICATION_CREDENTIALS");
  if (file.empty()) return std::nullopt;
  if (!status_of(file))
    fail(ErrorClass::usage, "GOOGLE_APPLICATION_CREDENTIALS names {}, which does not exist", quote(file));
  return exchange_file(file, fetcher);
}

std::optional<Credentials> gcloud_credentials(Fetcher& fetcher) {
  const fs::path file =
      fs::path(first_set({environment("CLOUDSDK_CONFIG"), expand_home("~/.config/gcloud")})) /
      "application_default_credentials.json";
  std::error_code ignored;
  return fs::exists(file, ignored) ? std::optional(exchange_file(file, fetcher)) : std::nullopt;
}

}  // namespace pulsepack

#include "store/temporary_credentials.h"

#include <ctime>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "store/retries.h"
#include "store/settings.h"
#include "store/shell_command.h"
#include "store/xml_reply.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kMaxCredentialText = 64 * kKiB;

// Both sources use the same names.
Credentials credentials_from(const std::function<std::string(const char*)>& field,
                             const std::string& source) {
  Credentials credentials{field("AccessKeyId"), field("SecretAccessKey"), field("SessionToken")};
  if (credentials.access_key.empty() || credentials.secret_key.empty()) {
    fail(ErrorClass::denied, "{} gave no AccessKeyId and SecretAccessKey", source);
  }
  if (const std::string expiry = field("Expiration"); !expiry.empty()) {
    credentials.expiry = parse_timestamp(expiry);
    if (!credentials.expiry)
      fail(ErrorClass::denied, "{} gave an Expiration that is not an ISO 8601 time", source);
  }
  return credentials;
}

}  // namespace

std::optional<WallTime> parse_timestamp(const std::string& text) {
  std::tm parts{};
  const char* rest = ::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  if (*rest == '.') rest += std::strspn(rest, ".0123456789");
  std::tm zone{};
  if (*rest != '\0') rest = ::strptime(rest, "%z", &zone);
  if (rest == nullptr || *rest != '\0') return std::nullopt;
  return WallTime(std::chrono::seconds(::timegm(&parts) - zone.tm_gmtoff));
}

Credentials run_credential_process(const std::string& command, const std::string& profile,
                                   const Runtime& runtime) {
  // Neither the command nor its output is ever quoted: both may hold secrets.
  const std::string source = "the credential_process of the profile " + quote(profile);
  const CommandResult result =
      run_shell_command(command, kMaxCredentialText, std::chrono::minutes(5), runtime);
  if (!result.failure.empty()) {
    fail(ErrorClass::denied, "{} {}; run it by hand to see why", source, result.failure);
  }
  const auto reply = nlohmann::json::parse(result.output, nullptr, /*allow_exceptions=*/false);
  if (!reply.is_object() || !reply.contains("Version") || reply["Version"] != 1) {
    fail(ErrorClass::denied, "{} did not print a JSON object with \"Version\": 1", source);
  }
  const auto field = [&](const char* name) {
    const auto found = reply.find(name);
    return found != reply.end() && found->is_string() ? found->get<std::string>() : "";
  };
  return credentials_from(field, source);
}

Url sts_endpoint(const AwsProfile& profile, const std::string& region) {
  const std::string configured = profile.endpoint_for("sts");
  return configured.empty() ? aws_endpoint("sts", region) : parse_endpoint(configured);
}

Credentials assume_web_identity(const WebIdentity& identity, const Url& endpoint, Fetcher& fetcher) {
  if (identity.role_arn.empty()) {
    fail(ErrorClass::usage,
         "a web identity token needs a role: set AWS_ROLE_ARN, or role_arn in the profile");
  }
  const Bytes token = read_file(expand_home(identity.token_file), kMaxCredentialText);
  const std::string form =
      canonical_query({{"Action", "AssumeRoleWithWebIdentity"},
                       {"Version", "2011-06-15"},
                       {"RoleArn", identity.role_arn},
                       {"RoleSessionName", first_set({identity.session_name, "pulsepack"})},
                       {"WebIdentityToken", std::string(trimmed(text_of(token)))}});
  const HttpRequest request{.method = "POST",
                            .url = endpoint.public_text() + "/",
                            .headers = {{"content-type", "application/x-www-form-urlencoded"}},
                            .body = bytes_of(form)};
  const HttpResponse response = Retries(fetcher, endpoint.public_text()).until_answered([&] {
    HttpResponse answer = fetcher.perform(request);
    const std::string code = error_code_in(answer.body);
    if (code == "Throttling" || code == "IDPCommunicationError") answer.fault = code;
    return answer;
  });
  const std::string source = "the token service " + quote(endpoint.public_text());
  if (!response.succeeded()) {
    fail(ErrorClass::denied, "{} refused the token in {} for the role {} ({})", source,
         quote(identity.token_file), quote(identity.role_arn), describe_answer(response));
  }
  return credentials_from([&](const char* name) { return xml_field(response.body, name); }, source);
}

}  // namespace pulsepack

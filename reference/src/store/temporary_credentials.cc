#include <ctime>
#include <nlohmann/json.hpp>

#include "base/child_shell.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "base/text.h"
#include "store/credential_sources.h"
#include "store/retries.h"
#include "store/settings.h"
#include "store/signer.h"
#include "store/xml_reply.h"

namespace pulsepack {
namespace {

// `what` names the request in messages. Without `keys`, it is not signed.
Credentials ask_token_service(QueryParameters parameters, const Url& endpoint, const Credentials& keys,
                              const std::string& region, const std::string& what, Fetcher& fetcher) {
  std::vector secrets{keys.secret_key, keys.session_token};
  for (const auto& [name, value] : parameters) {
    if (name == "WebIdentityToken") secrets.push_back(value);
  }
  parameters.emplace_back("Version", "2011-06-15");
  const std::string form = canonical_query(parameters);
  Url url = endpoint;
  url.path += '/';
  const HttpResponse response = Retries(fetcher, endpoint.public_text()).until_answered([&] {
    HttpRequest request{.method = "POST",
                        .url = url.public_text(),
                        .headers = {{"content-type", "application/x-www-form-urlencoded"}},
                        .body = bytes_of(form)};
    if (!keys.is_anonymous())
      sign_request(request, url, sha256(request.body).hex(), keys,
                   {Provider::s3, region, wall_time(), "sts"});
    HttpResponse answer = fetcher.perform(request);
    const std::string code = error_code_in(answer.body);
    if (code == "Throttling" || code == "IDPCommunicationError" ||
        (!code.empty() && is_passing_fault(answer)))
      answer.fault = describe_answer(answer, secrets);
    return answer;
  });
  const std::string source = "the token service " + quote(endpoint.public_text());
  if (!response.succeeded())
    fail(ErrorClass::denied, "{} refused {} ({})", source, what, describe_answer(response, secrets));
  return credentials_from([&](const char* name) { return xml_field(response.body, name); }, source);
}

}  // namespace

JsonFields json_fields(ByteView text) {
  const auto reply = std::make_shared<const nlohmann::json>(
      nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false));
  return [reply](const char* name) -> std::string {
    const auto found = reply->find(name);
    if (found == reply->end() || !(found->is_string() || found->is_number())) return {};
    return found->is_string() ? found->get<std::string>() : found->dump();
  };
}

Credentials credentials_from(const JsonFields& field, const std::string& source) {
  Credentials credentials{field("AccessKeyId"), field("SecretAccessKey"),
                          first_set({field("SessionToken"), field("Token")})};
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
  const auto refuse = [&](const std::string& failure) {
    fail(ErrorClass::denied, "{} {}; run it by hand to see why", source, failure);
  };
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(5);
  ChildShell child(command, {.capture_output = true, .may_prompt = true});
  std::string output;
  // Wait for the exit, not for the end of the output: an agent that it starts may keep the pipe open.
  for (std::optional<int> status; child.read_into(output) || !status; status = child.exit_status()) {
    throw_if_cancelled(runtime);
    if (output.size() > kMaxCredentialText)
      refuse(fmt::format("printed more than {} bytes", kMaxCredentialText));
    if (std::chrono::steady_clock::now() > deadline) refuse("did not finish in time");
  }
  if (const int status = child.exit_status().value(); status != 0)
    refuse(fmt::format("exited with the status {}", status));
  const JsonFields field = json_fields(bytes_of(output));
  if (field("Version") != "1")
    fail(ErrorClass::denied, "{} did not print a JSON object with \"Version\": 1", source);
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
  return ask_token_service(
      {{"Action", "AssumeRoleWithWebIdentity"},
       {"RoleArn", identity.role_arn},
       {"RoleSessionName", first_set({identity.session_name, "pulsepack"})},
       {"WebIdentityToken", std::string(trimmed(text_of(token)))}},
      endpoint, {}, "",
      fmt::format("the token in {} for the role {}", quote(identity.token_file), quote(identity.role_arn)),
      fetcher);
}

Credentials assume_role(const AwsProfile& profile, const Credentials& keys, const Url& endpoint,
                        const std::string& region, Fetcher& fetcher) {
  QueryParameters parameters{{"Action", "AssumeRole"},
                             {"RoleArn", profile["role_arn"]},
                             {"RoleSessionName", first_set({profile["role_session_name"], "pulsepack"})}};
  if (!profile["external_id"].empty()) parameters.emplace_back("ExternalId", profile["external_id"]);
  if (!profile["duration_seconds"].empty())
    parameters.emplace_back("DurationSeconds", profile["duration_seconds"]);
  return ask_token_service(
      std::move(parameters), endpoint, keys, region,
      fmt::format("the role {} of the profile {}", quote(profile["role_arn"]), quote(profile.name())),
      fetcher);
}

}  // namespace pulsepack

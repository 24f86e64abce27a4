#include "store/machine_credentials.h"

#include <arpa/inet.h>

#include <fstream>

#include "base/fail.h"
#include "base/file.h"
#include "base/runtime.h"
#include "base/text.h"
#include "store/google_credentials.h"
#include "store/retries.h"
#include "store/settings.h"
#include "store/temporary_credentials.h"
#include "store/xml_reply.h"

namespace pulsepack {
namespace {

bool firmware_says(const char* field, std::string_view word) {
  std::string line;
  std::getline(std::ifstream(fs::path("/sys/class/dmi/id") / field), line);
  return lower_case(line).find(word) != std::string::npos;
}

bool is_switched_on(const std::string& variable) { return lower_case(environment(variable)) == "true"; }

// These services are on the machine's own link, so they answer at once or never, and no proxy can reach them.
HttpResponse ask_nearby(HttpRequest request, const Fetcher& fetcher) {
  request.bypasses_proxy = true;
  Fetcher nearby(
      {.retries = 2, .stall_timeout = std::chrono::seconds(2), .ca_bundle = fetcher.network().ca_bundle},
      fetcher.runtime());
  return Retries(nearby, request.url).until_answered([&] { return nearby.perform(request); });
}

// A public bucket must stay readable from an instance whose service cannot be reached, as in many containers.
std::optional<Credentials> unless_unreachable(const Fetcher& fetcher,
                                              const std::function<std::optional<Credentials>()>& ask) {
  try {
    return ask();
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::unavailable) throw;
    notify(fetcher.runtime(),
           fmt::format("the instance's metadata service gave no credentials: {}", error.what()));
    return std::nullopt;
  }
}

ByteView body_of_success(const HttpResponse& response) {
  if (!response.succeeded()) fail(ErrorClass::unavailable, "it answered HTTP {}", response.status);
  return response.body;
}

// The token and the keys travel in the clear, so plain HTTP may go only to the container's own agent.
bool is_container_agent(const Url& url) {
  const std::string host = url.host();
  const std::string name = host.substr(0, host.starts_with('[') ? host.find(']') + 1 : host.find(':'));
  std::array<std::uint8_t, 4> address{};
  return (::inet_pton(AF_INET, name.c_str(), address.data()) == 1 && address[0] == 127) ||
         name == "localhost" || name == "[::1]" || name == "169.254.170.2" || name == "169.254.170.23" ||
         name == "[fd00:ec2::23]";
}

}  // namespace

std::optional<Credentials> container_credentials(const Fetcher& fetcher) {
  const std::string relative = environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  HttpRequest request{.url = relative.empty() ? environment("AWS_CONTAINER_CREDENTIALS_FULL_URI")
                                              : "http://169.254.170.2" + relative};
  if (request.url.empty()) return std::nullopt;
  const std::optional<Url> url = Url::parse(request.url);
  if (!url || !url->is_http() || !url->userinfo.empty() ||
      (url->scheme == "http" && !is_container_agent(*url)))
    fail(ErrorClass::usage,
         "the container's credential endpoint must be an https URL, on loopback, or that of ECS or EKS");
  // The file is read each time, because the token in it is replaced.
  const std::string token_file = environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token = token_file.empty()
                                ? environment("AWS_CONTAINER_AUTHORIZATION_TOKEN")
                                : std::string(trimmed(text_of(read_file(token_file, kMaxCredentialText))));
  if (!token.empty()) request.headers["authorization"] = token;
  const std::string source = "the container's credential endpoint";
  const HttpResponse response = ask_nearby(request, fetcher);
  if (!response.succeeded()) {
    fail(ErrorClass::denied,
         "{} answered HTTP {}: {}; check the task's role or the pod's identity association", source,
         response.status, quote_server(std::string(text_of(response.body)), std::array{token}));
  }
  return credentials_from(json_fields(response.body), source);
}

std::optional<Credentials> ec2_instance_credentials(const AwsProfile& profile, bool is_named,
                                                    const Fetcher& fetcher) {
  if (is_switched_on("AWS_EC2_METADATA_DISABLED")) return std::nullopt;
  std::string endpoint =
      first_set({environment("AWS_EC2_METADATA_SERVICE_ENDPOINT"), profile["ec2_metadata_service_endpoint"]});
  if (endpoint.empty()) {
    if (!is_named && !firmware_says("sys_vendor", "amazon ec2") && !firmware_says("bios_version", "amazon"))
      return std::nullopt;
    const std::string mode = first_set({environment("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"),
                                        profile["ec2_metadata_service_endpoint_mode"]});
    endpoint = lower_case(mode) == "ipv6" ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
  }
  const std::string root = parse_endpoint(endpoint).public_text() + "/latest/";
  return unless_unreachable(fetcher, [&]() -> std::optional<Credentials> {
    const HttpResponse token =
        ask_nearby({"PUT", root + "api/token", {{"x-aws-ec2-metadata-token-ttl-seconds", "21600"}}}, fetcher);
    HttpRequest request{
        "GET",
        root + "meta-data/iam/security-credentials/",
        {{"x-aws-ec2-metadata-token", std::string(trimmed(text_of(body_of_success(token))))}}};
    const HttpResponse roles = ask_nearby(request, fetcher);
    if (roles.status == 404) return std::nullopt;
    const std::string_view names = trimmed(text_of(body_of_success(roles)));
    request.url += percent_encode(trimmed(names.substr(0, names.find('\n'))), "+=,@");
    const HttpResponse keys = ask_nearby(request, fetcher);
    return credentials_from(json_fields(body_of_success(keys)), "the EC2 instance metadata service");
  });
}

std::optional<Credentials> compute_engine_credentials(const Fetcher& fetcher) {
  if (is_switched_on("NO_GCE_CHECK")) return std::nullopt;
  const std::string host = first_set(
      {environment("GCE_METADATA_HOST"), environment("GCE_METADATA_ROOT"), environment("GCE_METADATA_IP")});
  if (host.empty() && !firmware_says("product_name", "google compute engine")) return std::nullopt;
  const std::string url = fmt::format("http://{}/computeMetadata/v1/instance/service-accounts/default/token",
                                      first_set({host, "metadata.google.internal"}));
  return unless_unreachable(fetcher, [&]() -> std::optional<Credentials> {
    const HttpResponse response = ask_nearby({"GET", url, {{"metadata-flavor", "Google"}}}, fetcher);
    if (response.status == 404) return std::nullopt;
    return google_token_in(body_of_success(response), "the Compute Engine metadata server");
  });
}

}  // namespace pulsepack

#include <arpa/inet.h>

#include <algorithm>
#include <fstream>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "store/credential_sources.h"
#include "store/retries.h"
#include "store/settings.h"
#include "store/xml_reply.h"

namespace pulsepack {
namespace {

bool firmware_says(const char* field, std::string_view word) {
  std::string line;
  std::getline(std::ifstream(fs::path("/sys/class/dmi/id") / field), line);
  return lower_case(line).find(word) != std::string::npos;
}

bool is_switched_on(const std::string& variable) { return lower_case(environment(variable)) == "true"; }

// Metadata services are link-local, so they answer at once or never, and no proxy can reach them.
// They can be out for some seconds, above all when a pod starts.
class NearbyService {
 public:
  explicit NearbyService(const Fetcher& fetcher)
      : fetcher_({.retries = std::min(fetcher.network().retries, 8U),
                  .stall_timeout = std::chrono::seconds(2),
                  .ca_bundle = fetcher.network().ca_bundle},
                 fetcher.runtime()) {}

  HttpResponse try_once(HttpRequest request) {
    request.bypasses_proxy = true;
    return fetcher_.perform(request);
  }

  HttpResponse ask(const std::string& url, const std::function<HttpResponse()>& attempt) {
    return Retries(fetcher_, url).until_answered(attempt);
  }

  // The body, or nothing if the instance has no identity. Going on after any other failure would send
  // anonymous requests from a machine that has an identity. `off` is the variable that switches the service
  // off.
  std::optional<Bytes> identity(const std::string& url, std::string_view off,
                                const std::function<HttpResponse()>& attempt) {
    try {
      HttpResponse response = ask(url, attempt);
      if (response.status == 404) return std::nullopt;
      if (!response.succeeded()) fail(ErrorClass::unavailable, "it answered HTTP {}", response.status);
      return std::move(response.body);
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::unavailable) throw;
      fail(ErrorClass::unavailable,
           "the instance's metadata service gave no credentials: {}. For a public bucket, add "
           "?anonymous=true or "
           "set {}=true",
           error.what(), off);
    }
  }

 private:
  Fetcher fetcher_;
};

// One try at the keys of the instance's role. The answer to IMDSv2's PUT does not reach many containers, so
// without a token this goes on as IMDSv1, if that is allowed.
HttpResponse try_instance_role(NearbyService& service, const std::string& root, bool allows_v1) {
  HttpResponse token =
      service.try_once({"PUT", root + "api/token", {{"x-aws-ec2-metadata-token-ttl-seconds", "21600"}}});
  HttpRequest request{"GET", root + "meta-data/iam/security-credentials/"};
  if (token.succeeded() && token.fault.empty()) {
    request.headers["x-aws-ec2-metadata-token"] = trimmed(text_of(token.body));
  } else if (!allows_v1 || token.status == 400) {
    // A 404 here does not mean that there is no role.
    if (token.status == 404) fail(ErrorClass::unavailable, "it lacks IMDSv2, and IMDSv1 is switched off");
    return token;
  }
  HttpResponse roles = service.try_once(request);
  if (roles.status == 401 && is_passing_fault(token)) return token;
  if (!roles.succeeded() || !roles.fault.empty()) return roles;
  const std::string_view names = trimmed(text_of(roles.body));
  request.url += percent_encode(trimmed(names.substr(0, names.find('\n'))), "+=,@");
  HttpResponse keys = service.try_once(request);
  if (keys.status == 404) keys.fault = "the role has no keys yet";
  return keys;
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
  const std::optional<std::string> relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  const std::optional<std::string> full = variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
  if (!relative && !full) return std::nullopt;
  if ((relative ? relative : full) == "")
    fail(ErrorClass::usage, "AWS_CONTAINER_CREDENTIALS_{}_URI is empty; give it a value, or unset it",
         relative ? "RELATIVE" : "FULL");
  HttpRequest request{.url = relative ? "http://169.254.170.2" + *relative : *full};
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
  NearbyService service(fetcher);
  const HttpResponse response = service.ask(url->public_text(), [&] { return service.try_once(request); });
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
  const bool allows_v1 =
      lower_case(variable("AWS_EC2_METADATA_V1_DISABLED").value_or(profile["ec2_metadata_v1_disabled"])) !=
      "true";
  NearbyService service(fetcher);
  const std::optional<Bytes> keys = service.identity(
      root, "AWS_EC2_METADATA_DISABLED", [&] { return try_instance_role(service, root, allows_v1); });
  if (!keys) return std::nullopt;
  return credentials_from(json_fields(*keys), "the EC2 instance metadata service");
}

std::optional<Credentials> compute_engine_credentials(const Fetcher& fetcher) {
  if (is_switched_on("NO_GCE_CHECK")) return std::nullopt;
  const std::string host = first_set(
      {environment("GCE_METADATA_HOST"), environment("GCE_METADATA_ROOT"), environment("GCE_METADATA_IP")});
  if (host.empty() && !firmware_says("product_name", "google compute engine")) return std::nullopt;
  const std::string url = fmt::format("http://{}/computeMetadata/v1/instance/service-accounts/default/token",
                                      first_set({host, "metadata.google.internal"}));
  NearbyService service(fetcher);
  const std::optional<Bytes> token = service.identity(url, "NO_GCE_CHECK", [&] {
    return service.try_once({"GET", url, {{"metadata-flavor", "Google"}}});
  });
  if (!token) return std::nullopt;
  return google_token_in(*token, "the Compute Engine metadata server");
}

}  // namespace pulsepack

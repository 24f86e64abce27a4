#include "store/bucket_client.h"

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "store/redirects.h"
#include "store/retries.h"
#include "store/settings.h"
#include "store/signer.h"
#include "store/xml_reply.h"

namespace pulsepack {
namespace {

// A request is repeated at most once for a new region, and once for new credentials.
constexpr unsigned kMaxCorrections = 2;

bool blames_credentials(const std::string& code) {
  return code == "ExpiredToken" || code == "InvalidToken" || code == "TokenRefreshRequired" ||
         code == "InvalidTokenId" || code == "InvalidAccessKeyId" || code == "InvalidSecurity" ||
         code == "SignatureDoesNotMatch";
}

// Error codes that are worth a retry, although their HTTP status is not.
bool is_passing_code(const std::string& code) {
  return code == "ConditionalRequestConflict" || code == "OperationAborted" || code == "RequestTimeout" ||
         code == "ClientDisconnect" || code == "IncompleteBody" || code == "BadDigest" ||
         code == "XAmzContentSHA256Mismatch";
}

}  // namespace

BucketClient::BucketClient(BucketAddress address, Fetcher& fetcher)
    : address_(std::move(address)),
      fetcher_(fetcher),
      credentials_([this] { return find_credentials(address_, fetcher_); }),
      region_(address_.region) {}

std::string BucketClient::region() {
  const std::scoped_lock lock(*mutex_);
  return region_;
}

HttpResponse BucketClient::send_signed(const StoreCall& call, const Credentials& credentials,
                                       const std::string& region) {
  Url url = address_.url_of(call.key, region);
  url.query = canonical_query(call.query);
  HttpRequest request = call.request;
  request.url = url.public_text() + (url.query.empty() ? "" : "?") + url.query;
  request.headers.insert(address_.request_headers.begin(), address_.request_headers.end());
  if (!credentials.bearer_token.empty())
    request.headers["authorization"] = "Bearer " + credentials.bearer_token;
  if (!credentials.quota_project.empty()) request.headers["x-goog-user-project"] = credentials.quota_project;
  if (!credentials.access_key.empty()) {
    sign_request(request, url, first_set({call.body_sha256, sha256({}).hex()}), credentials,
                 {address_.provider, region, wall_time()});
  }
  return fetcher_.perform(request);
}

// Some buckets hand reads to a CDN. It gets the request as it was before it was signed, with its range.
HttpResponse BucketClient::follow_redirects(const StoreCall& call, Url from, HttpResponse response) {
  for (unsigned redirects = 0; !response.redirect_url.empty() && response.status != 304; ++redirects) {
    if (redirects == kMaxRedirects)
      fail(ErrorClass::unavailable, "{} redirects more than {} times", quote(address_.location()),
           kMaxRedirects);
    from = redirect_target(from, response.redirect_url, address_.location());
    HttpRequest request = call.request;
    request.url = request_url_of(from);
    response = fetcher_.perform(request);
    response.is_from_other_server = true;
  }
  return response;
}

std::string BucketClient::describe(const HttpResponse& response) {
  const Credentials held = credentials_.current(wall_time());
  return describe_answer(response, std::array{held.secret_key, held.session_token, held.bearer_token});
}

// A signed request goes only where we choose, so only the region's name is taken from such a redirect.
bool BucketClient::follow_region(const HttpResponse& response, const std::string& tried) {
  if (response.status < 301 || response.status == 304 || response.status > 400) return false;
  const std::string named =
      first_set({response.header("x-amz-bucket-region"), xml_field(response.body, "Region")});
  if (named == tried || !is_valid_region(named)) return false;
  const std::scoped_lock lock(*mutex_);
  region_ = named;
  return true;
}

HttpResponse BucketClient::send(const StoreCall& call) {
  for (unsigned corrections = 0;; ++corrections) {
    const Credentials credentials = credentials_.current(wall_time());
    const std::string tried = region();
    HttpResponse response = send_signed(call, credentials, tried);
    // A write can fail after its status has been sent.
    const bool may_be_error = !response.succeeded() || call.request.method == "PUT";
    const std::string code = may_be_error ? error_code_in(response.body) : "";
    // A machine may get its role after the program has started.
    const bool wants_other_credentials = blames_credentials(code) || response.status == 401 ||
                                         (response.status == 403 && credentials.is_anonymous());
    if (corrections < kMaxCorrections &&
        (follow_region(response, tried) ||
         (wants_other_credentials && credentials_.replace(credentials, wall_time())))) {
      continue;
    }
    if (!call.key.empty() && (call.request.method == "GET" || call.request.method == "HEAD"))
      response = follow_redirects(call, address_.url_of(call.key, tried), std::move(response));
    if (code == "NoSuchBucket") {
      fail(ErrorClass::not_found,
           "the bucket of {} does not exist ({}); create it, or check its name and the endpoint",
           quote(address_.location()), describe(response));
    }
    // Checked here, as a server that hangs up on the rest of the body would look like a passing fault.
    if (response.status == 413 || code == "EntityTooLarge") {
      fail(ErrorClass::limit,
           "{} refused an upload of {} bytes as too large ({}); let the server, and any proxy before it, "
           "accept "
           "128 MiB (in nginx, client_max_body_size 128m)",
           quote(address_.location()), call.request.body.size(), describe(response));
    }
    const bool may_pass =
        is_passing_code(code) || (!code.empty() && (response.succeeded() || is_passing_fault(response)));
    if (may_pass && response.fault.empty()) response.fault = describe(response);
    return response;
  }
}

std::string BucketClient::advice_on_refusal(const StoreCall& call, const std::string& code) {
  if (code == "RequestTimeTooSkewed") return "set this machine's clock";
  if (code == "InvalidObjectState")
    return "the object is in cold storage; have the provider restore it first";
  if (blames_credentials(code)) return "the credentials are wrong or have expired";
  const bool is_s3 = address_.provider == Provider::s3;
  std::string advice = "check what the credentials may do";
  if (credentials_.current(wall_time()).is_anonymous()) {
    advice = fmt::format("the request was anonymous: set {0}_ACCESS_KEY_ID and {0}_SECRET_ACCESS_KEY, or {1}",
                         is_s3 ? "AWS" : "GS", is_s3 ? "name a profile" : "GOOGLE_APPLICATION_CREDENTIALS");
  }
  if (is_s3 && call.request.method == "GET" && !call.key.empty()) {
    advice += ". Without the s3:ListBucket permission, an absent object also gives 403";
  }
  return advice;
}

void BucketClient::fail_answer(const StoreCall& call, const HttpResponse& response) {
  const std::string code = error_code_in(response.body);
  const int status = response.status;
  const std::string summary = fmt::format("{} answered a {} with {}", quote(address_.location()),
                                          call.request.method, describe(response));
  if (code == "PathStyleRequestNotAllowed")
    fail(ErrorClass::usage, "{}; add the option addressing=virtual to the URL", summary);
  if (status == 401 || status == 403 || status == 407 || status == 409 || blames_credentials(code)) {
    fail(ErrorClass::denied, "{}; {}", summary, advice_on_refusal(call, code));
  }
  fail(ErrorClass::unavailable, "{}; {}", summary,
       status == 507 ? "free some space there" : "check the endpoint and the region");
}

}  // namespace pulsepack

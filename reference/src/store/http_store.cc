#include <curl/curl.h>

#include <algorithm>

#include "base/fail.h"
#include "base/process.h"
#include "base/text.h"
#include "store/back_ends.h"
#include "store/bearer_token.h"
#include "store/object_rules.h"
#include "store/redirects.h"
#include "store/relative_paths.h"
#include "store/remote_store.h"
#include "store/settings.h"

namespace pulsepack {
namespace {

// How many polls may trust this response's ETag. Web servers derive it from a file's size and its time in
// seconds, which two quick commits can share. So it is trusted only once the file is old, and even then not
// for ever, because a copy may preserve times.
std::uint64_t polls_to_trust(const HttpResponse& response) {
  constexpr std::size_t kShortestQuotedDigest = 34;
  constexpr std::time_t kSettledSeconds = 60;
  constexpr std::uint64_t kPollsBetweenChecks = 20;
  const std::string etag = response.header("etag");
  if (etag.empty()) return 0;
  if (etag.size() >= kShortestQuotedDigest &&
      etag.find_first_not_of("\"0123456789abcdef") == std::string::npos) {
    return UINT64_MAX;
  }
  const std::time_t now = curl_getdate(response.header("date").c_str(), nullptr);
  const std::time_t modified = curl_getdate(response.header("last-modified").c_str(), nullptr);
  return modified >= 0 && now - modified >= kSettledSeconds ? kPollsBetweenChecks : 0;
}

std::string basic_authorization(const std::string& userinfo) {
  std::string plain = percent_decode(userinfo);
  if (userinfo.find(':') == std::string::npos) plain += ':';
  return "Basic " + to_base64(plain);
}

std::string authorization_for(const Url& url, const NetworkOptions& network) {
  if (network.bearer_token.empty() && !url.userinfo.empty()) return basic_authorization(url.userinfo);
  const std::string token =
      first_set({std::string(trimmed(network.bearer_token)), environment_token_for(url)});
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    fail(ErrorClass::usage, "the bearer token may hold only visible ASCII characters, and no spaces");
  }
  return token.empty() ? "" : "Bearer " + token;
}

// A server that redirects often copies the request's query, and so its token, into the new URL.
std::string without_parameters_of(const std::string& secret_query, std::string_view query) {
  const QueryParameters secrets = parse_query(secret_query);
  std::string kept;
  while (!query.empty()) {
    const std::string_view field = query.substr(0, query.find('&'));
    query.remove_prefix(std::min(field.size() + 1, query.size()));
    const QueryParameters parsed = parse_query(field);
    if (parsed.empty() || std::ranges::find(secrets, parsed.front()) != secrets.end()) continue;
    kept += fmt::format("{}{}", kept.empty() ? "" : "&", field);
  }
  return kept;
}

class HttpStore final : public RemoteStore {
 public:
  HttpStore(Url base, const NetworkOptions& network, const Runtime& runtime)
      : RemoteStore(network, runtime),
        base_(std::move(base)),
        authorization_(authorization_for(base_, network)) {}

  std::string location() const override { return base_.public_text(); }
  std::string credentials_source() override {
    if (authorization_.starts_with("Basic")) return "the password in the URL";
    return !authorization_.empty() ? "a bearer token"
           : base_.query.empty()   ? "none: requests are anonymous"
                                   : "the URL's query";
  }

  // The version comes from the content. The server's ETag only saves a download.
  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override {
    check_key(key);
    const std::string etag = known ? trusted_etag(key, *known) : "";
    HttpResponse response = with_error_context(key, [&] { return fetch_whole(key, max_size, etag); });
    if (response.status == 404) return {};
    if (response.status == 304) return {VersionedObject::State::unchanged, {}, known.value_or("")};
    ObjectVersion version = version_from_content(response.body);
    if (is_mutable_key(key)) {
      const std::scoped_lock lock(*mutex_);
      last_seen_ = {key, version, response.header("etag"), polls_to_trust(response)};
    }
    return unless_known(std::move(response.body), std::move(version), known);
  }

  void put(const std::string& /*key*/, ByteView /*bytes*/) override { fail_read_only("written"); }
  bool compare_and_swap(const std::string& /*key*/, ByteView /*bytes*/,
                        const std::optional<ObjectVersion>& /*expected*/) override {
    fail_read_only("written");
  }
  void remove(const std::string& /*key*/) override { fail_read_only("written"); }
  StoreCapabilities capabilities() const override {
    return {.is_read_only = true, .server = base_.scheme + "://" + base_.host(), .prefix = prefix()};
  }
  bool honours_preconditions() override { fail_read_only("written"); }
  void list(const std::string& /*prefix*/,
            const std::function<void(const ListedObject&)>& /*visit*/) override {
    fail_read_only("listed");
  }
  std::vector<std::string> list_folders() override { fail_read_only("listed"); }

  std::shared_ptr<Store> open_relative(const std::string& path) const override {
    const std::optional<std::string> other = follow_path(prefix(), path, 0);
    if (!other) return nullptr;
    Url url = base_;
    url.path = other->empty() ? "" : "/" + percent_encode(*other, "/");
    return std::make_shared<HttpStore>(std::move(url), network(), runtime());
  }

 private:
  struct Validator {
    std::string key;
    ObjectVersion version;
    std::string etag;
    std::uint64_t polls_left = 0;
  };

  std::string prefix() const { return percent_decode(base_.path.empty() ? "" : base_.path.substr(1)); }

  std::string trusted_etag(const std::string& key, const ObjectVersion& known) {
    const std::scoped_lock lock(*mutex_);
    if (last_seen_.key != key || last_seen_.version != known || last_seen_.polls_left == 0) return {};
    --last_seen_.polls_left;
    return last_seen_.etag;
  }

  HttpResponse send(const StoreCall& call) override {
    Url target = base_;
    target.path += "/" + call.key;
    for (unsigned redirects = 0; redirects <= kMaxRedirects; ++redirects) {
      HttpRequest request = call.request;
      if (target.host() != base_.host()) {
        target.query = without_parameters_of(base_.query, target.query);
      } else if (!authorization_.empty()) {
        request.headers["authorization"] = authorization_;
      }
      request.url = request_url_of(target);
      HttpResponse response = fetcher().perform(request);
      if (response.redirect_url.empty() || response.status == 304) return response;
      target = redirect_target(target, response.redirect_url, location());
    }
    fail(ErrorClass::unavailable, "{} redirects more than {} times; check the server's configuration",
         quote(location()), kMaxRedirects);
  }

  [[noreturn]] void fail_answer(const StoreCall& /*call*/, const HttpResponse& response) override {
    const int status = response.status;
    if (status != 401 && status != 403 && status != 407) {
      fail(ErrorClass::unavailable, "{} answered HTTP {}; check that the URL is that of a store",
           quote(location()), status);
    }
    fail(ErrorClass::denied, "{} refused the request (HTTP {}); {}{}", quote(location()), status,
         authorization_.empty() ? advice_without_token(base_) : "check the token or password",
         status == 403 ? ". A bucket that forbids listing also answers 403 for an absent object" : "");
  }

  [[noreturn]] void fail_read_only(std::string_view participle) const {
    fail(ErrorClass::usage,
         "{} is read-only and cannot be {}; use the directory, s3:// or gs:// location behind it",
         quote(location()), participle);
  }

  Url base_;
  std::string authorization_;
  PerProcess<std::mutex> mutex_;
  Validator last_seen_;
};

}  // namespace

std::shared_ptr<Store> open_http_store(const Url& url, const NetworkOptions& network,
                                       const Runtime& runtime) {
  // Not quoted: a password with a bare '/' in it ends up in the host.
  if (!url.is_http()) {
    fail(ErrorClass::usage, "the store's URL has no valid host and port; percent-encode any password in it");
  }
  Url base = url;
  while (base.path.ends_with('/')) base.path.pop_back();
  return std::make_shared<HttpStore>(std::move(base), network, runtime);
}

}  // namespace pulsepack

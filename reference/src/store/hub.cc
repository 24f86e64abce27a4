#include "store/hub.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "format/origin.h"
#include "store/aws_profile.h"
#include "store/object_rules.h"
#include "store/redirects.h"
#include "store/remote_store.h"
#include "store/settings.h"

namespace pulsepack {
namespace {

Url hub_endpoint() {
  std::optional<Url> url = Url::parse(first_set({environment("HF_ENDPOINT"), "https://huggingface.co"}));
  // Not quoted: it may hold a password.
  if (!url || !url->is_http() || !url->userinfo.empty() || !url->query.empty())
    fail(ErrorClass::usage, "HF_ENDPOINT must be an http(s) URL without a password or a query");
  while (url->path.ends_with('/')) url->path.pop_back();
  return *url;
}

std::string hub_token() {
  std::string token = environment("HF_TOKEN");
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; }))
    fail(ErrorClass::usage, "HF_TOKEN may hold only visible ASCII characters, and no spaces");
  return token;
}

bool is_hub_offline() {
  const std::string value = lower_case(environment("HF_HUB_OFFLINE"));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

class HubStore final : public RemoteStore {
 public:
  HubStore(std::string repository, std::string commit, const NetworkOptions& network, const Runtime& runtime)
      : RemoteStore(network, runtime), repository_(std::move(repository)), commit_(std::move(commit)) {}

  std::string location() const override { return std::string(kHubScheme) + repository_; }

  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override {
    download_object(key, sink, [&](const ByteSink& to) { download_range(key, range, to); });
  }
  std::optional<std::uint64_t> size_of(const std::string& key) override { return measure(key); }

  VersionedObject get(const std::string&, std::uint64_t, const std::optional<ObjectVersion>&) override {
    fail_no_store();
  }
  void put(const std::string&, ByteView) override { fail_no_store(); }
  bool compare_and_swap(const std::string&, ByteView, const std::optional<ObjectVersion>&) override {
    fail_no_store();
  }
  void remove(const std::string&) override { fail_no_store(); }
  void list(const std::string&, const std::function<void(const ListedObject&)>&) override { fail_no_store(); }

  HubListing list_folder(const HubName& name) {
    constexpr int kMostPages = 128;
    const std::string& revision = name.revision;
    std::string query;
    HubListing listing{
        expect(parse_hub_commit(ask("revision/" + percent_encode(revision), query, revision)))};
    const std::string folder = name.folder.empty() ? "" : "/" + name.folder.substr(0, name.folder.size() - 1);
    for (int page = 0; page == 0 || !query.empty(); ++page) {
      if (page == kMostPages) fail(ErrorClass::limit, "{} lists over {} pages of files", location(), page);
      const Bytes answer =
          ask("tree/" + listing.commit + percent_encode(folder, "/"), query, revision + folder);
      std::ranges::move(expect(parse_hub_files(answer)), std::back_inserter(listing.files));
    }
    return listing;
  }

 private:
  template <typename Answer>
  Answer expect(std::optional<Answer> answer) const {
    if (answer) return std::move(*answer);
    fail(ErrorClass::unavailable, "{} does not answer as the hub does; check HF_ENDPOINT",
         quote(endpoint_.public_text()));
  }

  // Asks the API about the repository, and leaves the query of the answer's next page in `query`.
  Bytes ask(const std::string& path, std::string& query, const std::string& about) {
    const StoreCall call{
        .request = {.url = fmt::format("/api/models/{}/{}", repository_, path), .max_body = 16 * kMiB},
        .query = parse_query(query)};
    HttpResponse response = send_until_answered(call);
    if (response.status == 404)
      fail(ErrorClass::not_found, "the hub has no model {} with {}", location(), quote(about));
    if (response.status != 200) fail_answer(call, response);
    query = next_page_query(response.header("link"));
    return std::move(response.body);
  }

  // A call without a key is for the API, and has its path as the request's URL.
  HttpResponse send(const StoreCall& call) override {
    if (is_hub_offline())
      fail(ErrorClass::missing, "HF_HUB_OFFLINE is set, so the hub is not asked for {}", location());
    Url target = endpoint_;
    target.path += call.key.empty() ? call.request.url
                                    : fmt::format("/{}/resolve/{}/{}", repository_, percent_encode(commit_),
                                                  percent_encode(call.key, "/"));
    target.query = canonical_query(call.query);
    const bool is_download = !call.key.empty() && call.request.method == "GET";
    // The hub limits how often it is asked where a file is. Its answer holds until the link expires.
    if (const std::optional<Url> link = is_download ? link_of(call.key) : std::nullopt) {
      HttpResponse response = send_to(*link, call);
      if (response.status < 300 || response.status >= 500) return response;
    }
    for (unsigned redirects = 0; redirects <= kMaxRedirects; ++redirects) {
      HttpResponse response = send_to(target, call);
      if (response.redirect_url.empty()) {
        const std::scoped_lock lock(*mutex_);
        if (is_download && redirects != 0 && response.succeeded()) links_[call.key] = target;
        return response;
      }
      target = redirect_target(target, response.redirect_url, location());
    }
    fail(ErrorClass::unavailable, "{} redirects more than {} times", location(), kMaxRedirects);
  }

  HttpResponse send_to(const Url& target, const StoreCall& call) {
    HttpRequest request = call.request;
    // No file of a commit changes, so any cache may answer.
    request.headers.erase("cache-control");
    request.headers.erase("pragma");
    if (!token_.empty() && target.host() == endpoint_.host())
      request.headers["authorization"] = "Bearer " + token_;
    request.url = request_url_of(target);
    return fetcher().perform(request);
  }

  std::optional<Url> link_of(const std::string& path) {
    const std::scoped_lock lock(*mutex_);
    const auto found = links_.find(path);
    return found != links_.end() ? std::optional(found->second) : std::nullopt;
  }

  [[noreturn]] void fail_answer(const StoreCall& /*call*/, const HttpResponse& response) override {
    if (response.status != 401 && response.status != 403)
      fail(ErrorClass::unavailable, "the hub answered HTTP {} for {}", response.status, location());
    fail(ErrorClass::denied,
         "the hub refuses {} (HTTP {}): it is misspelled, deleted, private or gated, and HF_TOKEN {}",
         location(), response.status, token_.empty() ? "is not set" : "does not open it");
  }

  [[noreturn]] void fail_no_store() const { fail(ErrorClass::usage, "{} is no store", location()); }

  const std::string repository_;
  const std::string commit_;
  const Url endpoint_ = hub_endpoint();
  const std::string token_ = hub_token();
  PerProcess<std::mutex> mutex_;
  std::map<std::string, Url> links_;
};

}  // namespace

HubListing list_hub_folder(const HubName& name, const NetworkOptions& network, const Runtime& runtime) {
  return HubStore(name.repository, "", network, runtime).list_folder(name);
}

std::shared_ptr<Store> open_hub_commit(const std::string& repository, const std::string& commit,
                                       const NetworkOptions& network, const Runtime& runtime) {
  return std::make_shared<HubStore>(repository, commit, network, runtime);
}

fs::path hub_cache_folder(const std::string& repository, const std::string& commit) {
  const std::string home = first_set(
      {environment("HF_HOME"), first_set({environment("XDG_CACHE_HOME"), "~/.cache"}) + "/huggingface"});
  const fs::path cache = expand_home(
      first_set({environment("HF_HUB_CACHE"), environment("HUGGINGFACE_HUB_CACHE"), home + "/hub"}));
  std::string folder = "models--" + repository;
  if (const std::size_t slash = folder.find('/'); slash != std::string::npos) folder.replace(slash, 1, "--");
  return cache / folder / "snapshots" / commit;
}

}  // namespace pulsepack

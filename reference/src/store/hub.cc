#include "store/hub.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "base/text.h"
#include "format/origin.h"
#include "store/aws_profile.h"
#include "store/object_rules.h"
#include "store/redirects.h"
#include "store/relative_paths.h"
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

// The query of the next page in a Link header, or nothing.
std::string next_page_query(const HttpResponse& response) {
  const std::string links = response.header("link");
  const std::size_t end = links.find(R"(>; rel="next")");
  const std::size_t start = end == std::string::npos ? end : links.rfind('<', end);
  if (start == std::string::npos) return {};
  return Url::parse(links.substr(start + 1, end - start - 1)).value_or(Url{}).query;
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
    const std::string revision = first_set({name.revision, "main"});
    std::string query;
    HubListing listing{ask("revision/" + percent_encode(revision), query, revision).at("sha")};
    if (!is_hub_commit(listing.commit)) fail_strange_answer();
    const std::string folder = name.folder.empty() ? "" : "/" + name.folder.substr(0, name.folder.size() - 1);
    for (int page = 0; page == 0 || !query.empty(); ++page) {
      if (page == kMostPages) fail(ErrorClass::limit, "{} lists over {} pages of files", location(), page);
      for (const Json& entry :
           ask("tree/" + listing.commit + percent_encode(folder, "/"), query, revision + folder)) {
        if (entry.at("type") != "file") continue;
        HubFile& file = listing.files.emplace_back(HubFile{entry.at("path"), entry.at("size")});
        if (entry.contains("lfs")) file.sha256 = Digest::from_hex(entry["lfs"].at("oid").get<std::string>());
      }
    }
    return listing;
  }

  [[noreturn]] void fail_strange_answer() const {
    fail(ErrorClass::unavailable, "{} does not answer as the hub does; check HF_ENDPOINT",
         quote(endpoint_.public_text()));
  }

 private:
  using Json = nlohmann::json;

  // Asks the API about the repository, and leaves the query of the answer's next page in `query`.
  Json ask(const std::string& path, std::string& query, const std::string& about) {
    constexpr int kDeepestJson = 64;
    const StoreCall call{
        .request = {.url = fmt::format("/api/models/{}/{}", repository_, path), .max_body = 16 * kMiB},
        .query = parse_query(query)};
    const HttpResponse response = send_until_answered(call);
    if (response.status == 404)
      fail(ErrorClass::not_found, "the hub has no model {} with {}", location(), quote(about));
    if (response.status != 200) fail_answer(call, response);
    query = next_page_query(response);
    return Json::parse(response.body, [](int depth, auto, auto&) { return depth <= kDeepestJson; });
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

std::optional<HubName> HubName::parse(const std::string& text) {
  if (!lower_case(text).starts_with(kHubScheme)) return std::nullopt;
  std::string rest = text.substr(kHubScheme.size());
  if (!rest.ends_with('/')) rest += '/';
  // The hub's oldest models have no owner.
  const std::size_t first = rest.find_first_of("@/");
  const bool has_owner = rest[first] == '/' && first + 1 < rest.size();
  const std::size_t end = has_owner ? rest.find_first_of("@/", first + 1) : first;
  const std::size_t slash = rest.find('/', end);
  HubName name{rest.substr(0, end), end == slash ? "" : percent_decode(rest.substr(end + 1, slash - end - 1)),
               rest.substr(slash + 1)};
  if (!is_hub_repository(name.repository) || !is_relative_path("./" + name.folder + "file") ||
      (end != slash && !is_relative_path("./" + name.revision))) {
    fail(ErrorClass::usage, "{} is no model on the hub: write hf://OWNER/NAME[@REVISION][/FOLDER]",
         quote(text));
  }
  return name;
}

bool is_copy_of(const HubFile& listed, const File& file, const Runtime& runtime) {
  if (!listed.sha256 || file.status().size != listed.size) return false;
  Sha256 hash;
  Bytes piece(kMiB);
  for (std::uint64_t done = 0; done < listed.size; done += piece.size()) {
    throw_if_cancelled(runtime);
    piece.resize(std::min<std::uint64_t>(piece.size(), listed.size - done));
    file.read_at(done, piece);
    hash.update(piece);
  }
  return hash.finish() == listed.sha256;
}

HubListing list_hub_folder(const HubName& name, const NetworkOptions& network, const Runtime& runtime) {
  HubStore hub(name.repository, "", network, runtime);
  try {
    return hub.list_folder(name);
  } catch (const nlohmann::json::exception&) {
    hub.fail_strange_answer();
  }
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

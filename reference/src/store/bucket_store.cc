#include <openssl/evp.h>

#include <atomic>
#include <set>

#include "base/fail.h"
#include "base/process.h"
#include "base/sha256.h"
#include "base/text.h"
#include "store/back_ends.h"
#include "store/bucket_client.h"
#include "store/object_rules.h"
#include "store/relative_paths.h"
#include "store/settings.h"
#include "store/xml_reply.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kMaxListingPage = 16 * kMiB;
constexpr std::string_view kSettingsAdvice =
    "give sse, sse_kms_key_id or storage_class in the URL, with another value or none";

// A bucket with Object Lock refuses a write without a checksum, and all servers know this one. It is no
// security measure, so a machine in FIPS mode may compute it.
std::string content_md5(ByteView bytes) {
  std::array<std::uint8_t, 16> md5{};
  if (EVP_Q_digest(nullptr, "MD5", "-fips", bytes.data(), bytes.size(), md5.data(), nullptr) == 0) return {};
  return to_base64(text_of(md5));
}

StoreCall put_call(Provider provider, const WriteHeaders& asked, const std::string& key, ByteView bytes,
                   bool is_conditional) {
  check_key(key);
  HttpHeaders headers = asked.for_all;
  if (is_edge_key(key)) headers.insert(asked.for_packs.begin(), asked.for_packs.end());
  headers["cache-control"] = cache_control_for(key, is_conditional);
  headers["content-type"] = "application/octet-stream";
  const Digest hash = sha256(bytes);
  if (const std::string md5 = content_md5(bytes); !md5.empty()) {
    headers["content-md5"] = md5;
  } else if (provider == Provider::s3) {
    headers["x-amz-checksum-sha256"] = to_base64(text_of(hash.bytes));
  }
  return {
      .key = key, .request = {.method = "PUT", .headers = headers, .body = bytes}, .body_sha256 = hash.hex()};
}

// A version is the ETag on S3. On GCS it is the generation, a space and the ETag.
class BucketStore final : public RemoteStore {
 public:
  BucketStore(BucketAddress address, const NetworkOptions& network, const Runtime& runtime)
      : RemoteStore(network, runtime),
        is_gcs_(address.provider == Provider::gcs),
        client_(std::move(address), fetcher()) {}

  std::string location() const override { return client_.address().location(); }
  std::string credentials_source() override { return client_.credentials_source(); }

  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override {
    check_key(key);
    return with_error_context(key, [&]() -> VersionedObject {
      const ObjectVersion last = known.value_or("");
      const bool is_replaced_on_condition = is_mutable_key(key) || key.starts_with(kProbeFolder);
      if (has_cdn_ && is_replaced_on_condition) return get_through_cdn(key, max_size, known);
      HttpResponse response = fetch_whole(key, max_size, is_gcs_ ? last.substr(last.find(' ') + 1) : last);
      if (response.is_from_other_server && is_replaced_on_condition) {
        has_cdn_ = true;
        return get_through_cdn(key, max_size, known);
      }
      if (response.status == 304) {
        // The same bytes, written again, keep their ETag but get a new generation.
        const std::string generation = response.header("x-goog-generation");
        if (!is_gcs_ || generation.empty() || last.starts_with(generation + " ")) {
          return {VersionedObject::State::unchanged, {}, last};
        }
        response = fetch_whole(key, max_size, "");
      }
      if (response.status == 404) return {};
      const ObjectVersion version =
          response.is_from_other_server ? version_from_content(response.body) : version_in(response);
      return unless_known(std::move(response.body), version, known);
    });
  }

  void put(const std::string& key, ByteView bytes) override {
    send_expecting_success(write_call(key, bytes, /*is_conditional=*/false));
  }

  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override {
    const StoreCall call = write_call(key, bytes, /*is_conditional=*/true);
    if (!expected || is_gcs_ || etag_form_ != EtagForm::unknown) return write_if(call, expected, etag_form_);
    for (const EtagForm form : {EtagForm::quoted, EtagForm::bare}) {
      if (write_if(call, expected, form)) {
        etag_form_ = form;
        return true;
      }
      const VersionedObject now = get(key, UINT64_MAX, expected);
      if (now.state == VersionedObject::State::unchanged) continue;
      // The write landed, and what was refused was its retry after a lost reply.
      if (std::ranges::equal(now.bytes, bytes)) etag_form_ = form;
      return false;
    }
    fail(ErrorClass::unsupported, "{} refuses a write whose condition is true", quote(location()));
  }

  void remove(const std::string& key) override {
    check_key(key);
    const StoreCall call{.key = key, .request = {.method = "DELETE"}};
    with_error_context(key, [&] {
      const HttpResponse response = send_until_answered(call);
      if (!response.succeeded() && response.status != 404) fail_answer(call, response);
    });
  }

  void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) override {
    check_key_prefix(prefix);
    const std::string& root = client_.address().prefix;
    list_pages({{"prefix", root + prefix}}, [&](const ListingPage& page) {
      for (const ListedObject& object : page.objects) {
        if (!object.key.starts_with(root + prefix)) continue;
        const std::string key = object.key.substr(root.size());
        if (is_valid_key(key)) visit({key, object.size});
      }
    });
  }

  std::vector<std::string> list_folders() override {
    const std::string& root = client_.address().prefix;
    std::vector<std::string> names;
    list_pages({{"prefix", root}, {"delimiter", "/"}}, [&](const ListingPage& page) {
      for (const std::string& folder : page.folders) {
        if (folder.starts_with(root) && folder.size() > root.size())
          names.push_back(folder.substr(root.size(), folder.size() - root.size() - 1));
      }
    });
    return names;
  }

  StoreCapabilities capabilities() const override {
    BucketAddress bucket = client_.address();
    bucket.prefix.clear();
    return {.may_replace_absent = !is_gcs_, .server = bucket.location(), .prefix = prefix()};
  }

  std::shared_ptr<Store> open_relative(const std::string& path) const override {
    const std::optional<std::string> other = follow_path(prefix(), path, 0);
    if (!other) return nullptr;
    BucketAddress address = client_.address();
    address.prefix = other->empty() ? "" : *other + "/";
    // The other run remembers its own.
    address.write_settings.clear();
    return std::make_shared<BucketStore>(std::move(address), network(), runtime());
  }

  WriteSettings write_settings() const override { return client_.address().write_settings; }

  void adopt_write_settings(const WriteSettings& remembered) override {
    const std::scoped_lock lock(*settings_mutex_);
    remembered_ = remembered;
  }

 private:
  // Ceph takes an ETag only without its quotes. The first replace that lands settles the form.
  enum class EtagForm { unknown, quoted, bare };

  std::string prefix() const {
    const std::string& root = client_.address().prefix;
    return root.empty() ? root : root.substr(0, root.size() - 1);
  }

  void list_pages(const QueryParameters& query, const std::function<void(const ListingPage&)>& visit) {
    std::set<std::string> tokens_seen;
    std::string token;
    do {
      StoreCall call{.request = {.max_body = kMaxListingPage}, .query = query};
      call.query.emplace_back("list-type", "2");
      if (!token.empty()) call.query.emplace_back("continuation-token", token);
      const HttpResponse response = send_until_answered(call);
      if (token.empty() && (response.status == 404 || response.status == 405 || response.status == 501)) {
        fail(ErrorClass::unsupported,
             "{} gives no listing (HTTP {}); check the endpoint, and any proxy before it", quote(location()),
             response.status);
      }
      if (!response.succeeded()) fail_answer(call, response);
      if (response.body_truncated) {
        fail(ErrorClass::limit, "{} sent a page of its listing that is larger than {} bytes",
             quote(location()), kMaxListingPage);
      }
      const std::optional<ListingPage> page = parse_listing(response.body);
      if (!page || !tokens_seen.insert(sha256(bytes_of(page->next_token)).hex()).second) {
        fail(ErrorClass::unavailable, "{} sent a listing that is not valid; check the endpoint",
             quote(location()));
      }
      visit(*page);
      token = page->next_token;
    } while (!token.empty());
  }

  WriteHeaders write_headers() const {
    WriteSettings settings = write_settings();
    const std::scoped_lock lock(*settings_mutex_);
    settings.insert(remembered_.begin(), remembered_.end());
    try {
      return write_headers_for(std::move(settings), client_.address().provider);
    } catch (const Error& error) {
      fail(ErrorClass::usage, "{} remembers a setting that cannot be used: {}; {}", quote(location()),
           error.what(), kSettingsAdvice);
    }
  }

  StoreCall write_call(const std::string& key, ByteView bytes, bool is_conditional) const {
    return put_call(client_.address().provider, write_headers(), key, bytes, is_conditional);
  }

  HttpResponse send(const StoreCall& call) override { return client_.send(call); }
  [[noreturn]] void fail_answer(const StoreCall& call, const HttpResponse& response) override {
    try {
      client_.fail_answer(call, response);
    } catch (const Error& error) {
      // A copy of a run may lie in a bucket that lacks the KMS key or the storage class.
      if (call.request.method != "PUT" ||
          write_headers() == write_headers_for(write_settings(), client_.address().provider))
        throw;
      fail_because(
          error, {},
          "{}. The write had the encryption or storage class that the run remembers; if this bucket lacks "
          "that, {}",
          error.what(), kSettingsAdvice);
    }
  }

  HttpResponse send_expecting_success(const StoreCall& call) {
    return with_error_context(call.key, [&] {
      HttpResponse response = send_until_answered(call);
      if (!response.succeeded()) fail_answer(call, response);
      return response;
    });
  }

  ObjectVersion version_in(const HttpResponse& response) const {
    const std::string etag = response.header("etag");
    const std::string generation = response.header("x-goog-generation");
    if (is_gcs_ ? generation.empty() : etag.empty()) {
      fail(ErrorClass::unavailable,
           "{} sent no {}; if it is a plain web server, give its http(s) URL instead", quote(location()),
           is_gcs_ ? "generation" : "ETag");
    }
    return is_gcs_ ? generation + " " + etag : etag;
  }

  // A CDN's ETag may differ from the bucket's, which conditional writes need. The bucket is asked first: if
  // the object changes in between, the stale ETag only makes the write fail.
  VersionedObject get_through_cdn(const std::string& key, std::uint64_t max_size,
                                  const std::optional<ObjectVersion>& known) {
    const StoreCall call{.key = key,
                         .request = {.method = "HEAD", .headers = {{"cache-control", "no-cache"}}}};
    const HttpResponse head = send_until_answered(call);
    if (head.status == 404) return {};
    if (!head.succeeded()) fail_answer(call, head);
    const ObjectVersion version = version_in(head);
    if (version == known) return {VersionedObject::State::unchanged, {}, version};
    HttpResponse response = fetch_whole(key, max_size, "");
    if (response.status == 404) return {};
    return {VersionedObject::State::fetched, std::move(response.body), version};
  }

  bool write_if(StoreCall call, const std::optional<ObjectVersion>& expected, EtagForm form) {
    // An empty header would be dropped, and the write made unconditional.
    std::string version =
        expected ? expected->substr(0, is_gcs_ ? expected->find(' ') : std::string::npos) : "";
    if (form == EtagForm::bare) std::erase(version, '"');
    if (expected && trimmed(version).empty()) return false;
    if (is_gcs_) {
      call.request.headers["x-goog-if-generation-match"] = expected ? version : "0";
    } else {
      call.request.headers[expected ? "if-match" : "if-none-match"] = expected ? version : "*";
    }
    return with_error_context(call.key, [&] {
      const HttpResponse response = send_until_answered(call);
      if (response.succeeded()) return true;
      if (response.status == 412 || (expected && response.status == 404)) return false;
      if (response.status != 501) fail_answer(call, response);
      fail(ErrorClass::unsupported, "{} takes no conditional writes", quote(location()));
    });
  }

  bool is_gcs_;
  BucketClient client_;
  PerProcess<std::mutex> settings_mutex_;
  WriteSettings remembered_;
  std::atomic<EtagForm> etag_form_ = EtagForm::unknown;
  std::atomic<bool> has_cdn_ = false;
};

}  // namespace

std::shared_ptr<Store> open_bucket_store(const Url& location, NetworkOptions network,
                                         const Runtime& runtime) {
  BucketAddress address = BucketAddress::resolve(location);
  network.ca_bundle = first_set({network.ca_bundle, address.ca_bundle});
  return std::make_shared<BucketStore>(std::move(address), network, runtime);
}

}  // namespace pulsepack

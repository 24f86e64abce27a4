#include "store/bucket_store.h"

#include <set>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "base/text.h"
#include "store/bucket_client.h"
#include "store/object_rules.h"
#include "store/settings.h"
#include "store/xml_reply.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kMaxListingPage = 16 * kMiB;

StoreCall write_call(const std::string& key, ByteView bytes, bool is_immutable) {
  check_key(key);
  const HttpHeaders headers = {{"cache-control", is_immutable ? "max-age=31536000, immutable" : "no-cache"},
                               {"content-type", "application/octet-stream"}};
  return {.key = key,
          .request = {.method = "PUT", .headers = headers, .body = bytes},
          .body_sha256 = sha256(bytes).hex()};
}

// A version is the ETag on S3. On GCS it is the generation, a space and the ETag.
class BucketStore final : public RemoteStore {
 public:
  BucketStore(BucketAddress address, const NetworkOptions& network, const Runtime& runtime)
      : RemoteStore(network, runtime),
        is_gcs_(address.provider == Provider::gcs),
        client_(std::move(address), fetcher()) {}

  std::string location() const override { return client_.address().location(); }

  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override {
    check_key(key);
    return blaming(key, [&]() -> VersionedObject {
      const ObjectVersion held = known.value_or("");
      HttpResponse response = fetch_whole(key, max_size, is_gcs_ ? held.substr(held.find(' ') + 1) : held);
      if (response.status == 304) {
        // The same bytes, written again, keep their ETag but get a new generation.
        const std::string generation = response.header("x-goog-generation");
        if (!is_gcs_ || generation.empty() || held.starts_with(generation + " ")) {
          return {VersionedObject::State::unchanged, {}, held};
        }
        response = fetch_whole(key, max_size, "");
      }
      if (response.status == 404) return {};
      return unless_known(std::move(response.body), version_in(response), known);
    });
  }

  void put(const std::string& key, ByteView bytes) override {
    send_expecting_success(write_call(key, bytes, !is_mutable_key(key)));
  }

  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override {
    const StoreCall call = write_call(key, bytes, /*is_immutable=*/false);
    // Some releases of MinIO let If-Match pass when the object is absent.
    if (expected && !is_gcs_ && !size_of(key)) return false;
    const Swap outcome = write_if(call, expected);
    if (outcome != Swap::not_implemented) return outcome == Swap::written;
    if (honours_preconditions()) {
      throw Error(ErrorClass::unavailable, key + ": the store no longer takes conditional writes; try again",
                  key);
    }
    // A caller that writes to such a store has declared itself the only writer.
    if (expected ? get(key, UINT64_MAX, expected).state != VersionedObject::State::unchanged
                 : size_of(key).has_value()) {
      return false;
    }
    send_expecting_success(call);
    return true;
  }

  void remove(const std::string& key) override {
    check_key(key);
    const StoreCall call{.key = key, .request = {.method = "DELETE"}};
    blaming(key, [&] {
      const HttpResponse response = send_until_answered(call);
      if (!response.succeeded() && response.status != 404) fail_answer(call, response);
    });
  }

  void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) override {
    check_key_prefix(prefix);
    const std::string& root = client_.address().prefix;
    std::set<std::string> tokens_seen;
    std::string token;
    do {
      StoreCall call{.request = {.max_body = kMaxListingPage},
                     .query = {{"list-type", "2"}, {"prefix", root + prefix}}};
      if (!token.empty()) call.query.emplace_back("continuation-token", token);
      const HttpResponse response = send_until_answered(call);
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
      for (const ListedObject& object : page->objects) {
        if (!object.key.starts_with(root + prefix)) continue;
        const std::string key = object.key.substr(root.size());
        if (is_valid_key(key)) visit({key, object.size});
      }
      token = page->next_token;
    } while (!token.empty());
  }

  bool honours_preconditions() override {
    const std::scoped_lock lock(probe_mutex_);
    if (!probe_result_) probe_result_ = probe();
    return *probe_result_;
  }

 private:
  enum class Swap { written, refused, not_implemented };

  HttpResponse send(const StoreCall& call) override { return client_.send(call); }
  [[noreturn]] void fail_answer(const StoreCall& call, const HttpResponse& response) override {
    client_.fail_answer(call, response);
  }

  void send_expecting_success(const StoreCall& call) {
    blaming(call.key, [&] {
      const HttpResponse response = send_until_answered(call);
      if (!response.succeeded()) fail_answer(call, response);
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

  Swap write_if(StoreCall call, const std::optional<ObjectVersion>& expected) {
    // An empty header would be dropped, and the write made unconditional.
    const std::string version =
        expected ? expected->substr(0, is_gcs_ ? expected->find(' ') : std::string::npos) : "";
    if (expected && trimmed(version).empty()) return Swap::refused;
    if (is_gcs_) {
      call.request.headers["x-goog-if-generation-match"] = expected ? version : "0";
    } else {
      call.request.headers[expected ? "if-match" : "if-none-match"] = expected ? version : "*";
    }
    return blaming(call.key, [&] {
      const HttpResponse response = send_until_answered(call);
      if (response.succeeded()) return Swap::written;
      if (response.status == 412 || (expected && response.status == 404)) return Swap::refused;
      if (response.status != 501) fail_answer(call, response);
      return Swap::not_implemented;
    });
  }

  // The key is the prober's own, as writers that start together would upset each other's probes.
  bool probe() {
    std::array<std::uint8_t, 12> noise{};
    fill_random({}, noise);
    const StoreCall call = write_call("probes/" + to_hex(noise), noise, /*is_immutable=*/false);
    // A generation counts writes or microseconds, and neither gives this one.
    const ObjectVersion wrong = is_gcs_ ? "999999999999" : '"' + std::string(32, '0') + '"';
    send_expecting_success(call);
    bool honoured = false;
    try {
      honoured = write_if(call, std::nullopt) == Swap::refused && write_if(call, wrong) == Swap::refused;
    } catch (const Error&) {
      remove_probe(call.key);
      throw;
    }
    remove_probe(call.key);
    return honoured;
  }

  // A writer need not have the right to delete.
  void remove_probe(const std::string& key) {
    try {
      remove(key);
    } catch (const Error& error) {
      notify(fetcher().runtime(), fmt::format("left the test object {} in the store: {}", key, error.what()));
    }
  }

  bool is_gcs_;
  BucketClient client_;
  std::mutex probe_mutex_;
  std::optional<bool> probe_result_;
};

}  // namespace

std::shared_ptr<Store> open_bucket_store(const Url& location, NetworkOptions network,
                                         const Runtime& runtime) {
  BucketAddress address = BucketAddress::resolve(location);
  network.ca_bundle = first_set({network.ca_bundle, address.ca_bundle});
  return std::make_shared<BucketStore>(std::move(address), network, runtime);
}

}  // namespace pulsepack

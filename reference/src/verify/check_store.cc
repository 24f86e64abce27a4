#include "pulsepack/check_store.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "chain/chain_writer.h"
#include "chain/mirror_settings.h"
#include "chain/stored_chain.h"

namespace pulsepack {
namespace {

class Checks {
 public:
  explicit Checks(const Runtime& runtime) : runtime_(runtime) {}

  // `permission` is what a bucket's policy must allow for it.
  bool run(std::string name, std::string_view permission, const std::function<std::string()>& check) {
    StoreCheck result{std::move(name)};
    if (skip_reason_) {
      result = {result.name, StoreCheck::Outcome::skipped, *skip_reason_};
    } else {
      try {
        result.detail = check();
      } catch (const Error& error) {
        throw_if_cancelled(runtime_);
        result = {result.name, StoreCheck::Outcome::failed, error.what(), error.error_class(), error.hints()};
        if (error.error_class() == ErrorClass::denied && !permission.empty())
          result.detail += fmt::format(" (in a bucket's policy, this is {})", permission);
      }
    }
    results_.push_back(std::move(result));
    return results_.back().outcome == StoreCheck::Outcome::passed;
  }

  void skip_the_rest(const std::string& reason) { skip_reason_ = skip_reason_.value_or(reason); }
  const std::vector<StoreCheck>& results() const { return results_; }

 private:
  const Runtime& runtime_;
  std::vector<StoreCheck> results_;
  std::optional<std::string> skip_reason_;
};

std::string expect(bool holds, std::string_view otherwise) {
  if (!holds) fail(ErrorClass::unsupported, "{}", otherwise);
  return {};
}

}  // namespace

std::vector<StoreCheck> check_store(Store& store, const Runtime& runtime) {
  const Repository repository(store, runtime);
  const std::string key = new_probe_key();
  const ByteView content = bytes_of(key);
  Checks checks(runtime);
  if (!checks.run("credentials", "", [&] { return store.credentials_source(); }))
    checks.skip_the_rest("there are no credentials");
  bool has_run = false;
  checks.run("read", "s3:GetObject", [&] {
    has_run = repository.get_chain().state == VersionedObject::State::fetched;
    return has_run ? "there is a run here" : "there is no run here yet";
  });
  const std::optional<ErrorClass> read_error = checks.results().back().error_class;
  if (read_error && read_error != ErrorClass::denied) checks.skip_the_rest("the store cannot be reached");
  if (repository.capabilities().is_read_only) checks.skip_the_rest("the store is read-only");

  const auto create = [&] {
    // A bucket's policy may accept only the encryption that the run is written with.
    if (has_run) {
      const StoredChain stored = StoredChain::load(repository, std::nullopt);
      adopt_run_settings(repository, stored.view ? &stored.view->chain() : nullptr);
    }
    repository.put(key, content);
    return expect(
        std::ranges::equal(repository.get(key, kKiB).bytes, content),
        "a new object did not come back as it was written; take away any cache or proxy before the store");
  };
  if (!checks.run("create", "s3:PutObject", create)) checks.skip_the_rest("nothing could be created");
  checks.run("conditional replace", "s3:PutObject", [&] {
    check_preconditions_work(repository, false);
    return expect(repository.compare_and_swap(key, content, repository.get(key, kKiB).version),
                  "a write with a true condition was refused; take away any cache or proxy before the store");
  });
  checks.run("range", "s3:GetObject", [&] {
    Bytes part;
    repository.get_range(key, {3, 9}, [&](ByteView piece) { append(part, piece); });
    return expect(std::ranges::equal(part, content.subspan(3, 9)),
                  "a range gave other bytes; turn off compression in any proxy before the store");
  });
  checks.run("list", "s3:ListBucket", [&] {
    const auto is_ours = [&](const ListedObject& object) {
      return object.key == key && object.size == content.size();
    };
    return expect(std::ranges::any_of(repository.list(kProbeFolder), is_ours),
                  "a new object is not listed; only copies, repairs and sweeps of orphans need listings");
  });
  checks.run("delete", "s3:DeleteObject", [&] {
    repository.remove(key);
    return expect(
        !repository.size_of(key),
        "a deleted object is still there; pruning will free no space, so check the bucket's retention");
  });
  return checks.results();
}

}  // namespace pulsepack

#include "repository/repository.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "base/process.h"
#include "base/runtime.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "format/limits.h"
#include "repository/range_cache.h"
#include "store/hub.h"
#include "store/object_rules.h"

namespace pulsepack {
namespace {

// Includes what a first writer leaves while it runs, or when it is killed.
bool may_be_in_new_store(const std::string& name) {
  const std::string folder = name + "/";
  return name.starts_with('.') || name == "lost+found" || name.starts_with(kStandInKey) ||
         name == kChainKey + std::string(kTemporaryKeySuffix) ||
         std::ranges::count(kRunFolders, folder) > 0 || folder == kProbeFolder ||
         folder == kContributionFolder || folder == kSnapshotFolder;
}

// A store of the user's may not say which object failed.
template <typename Call>
auto call_store(const std::string& key, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    if (error.error_class() == ErrorClass::usage || error.error_class() == ErrorClass::cancelled) throw;
    throw blamed_on(key, error);
  }
}

}  // namespace

struct Repository::State {
  std::shared_ptr<Store> store;
  Runtime runtime;
  StoreCapabilities capabilities = store->capabilities();
  PerProcess<std::mutex> probe_mutex;
  std::optional<bool> probe_result;
  PerProcess<std::mutex> others_mutex;
  std::map<std::string, std::shared_ptr<Store>> others;
};

Repository::Repository(std::shared_ptr<Store> store, const Runtime& runtime)
    : state_(new State{std::move(store), runtime}), route_(new OriginRoute{state_->store->network()}) {}

Repository::Repository(Store& store, const Runtime& runtime)
    : Repository(std::shared_ptr<Store>(std::shared_ptr<void>(), &store), runtime) {}

Repository Repository::with_cache() const {
  Repository copy = *this;
  copy.own_cache_ = std::make_shared<RangeCache>(32 * kMiB, kMiB);
  return copy;
}

Repository Repository::with_origin_route(OriginRoute route) const {
  Repository copy = *this;
  copy.route_ = std::make_shared<const OriginRoute>(std::move(route));
  return copy;
}

Repository Repository::without_local_copies() const {
  OriginRoute route = *route_;
  route.uses_local_copies = false;
  return with_origin_route(std::move(route));
}

std::optional<Repository> Repository::open_once(const std::string& name,
                                                const std::function<std::shared_ptr<Store>()>& open) const {
  const std::scoped_lock lock(*state_->others_mutex);
  std::shared_ptr<Store>& store = state_->others[name];
  if (!store) store = open();
  if (!store) return std::nullopt;
  Repository other(store, state_->runtime);
  other.own_cache_ = own_cache_;
  other.route_ = route_;
  return other;
}

std::optional<Repository> Repository::open_relative(const std::string& path) const {
  return open_once("relative " + path, [&] { return state_->store->open_relative(path); });
}

Repository Repository::open_given(const std::string& location) const {
  NetworkOptions network = route_->network;
  network.bearer_token.clear();
  return open_once("given " + location, [&] { return open_store(location, network, state_->runtime); })
      .value();
}

Repository Repository::open_on_hub(const std::string& name, const std::string& commit) const {
  const auto open = [&] { return open_hub_commit(name, commit, route_->network, state_->runtime); };
  return open_once(fmt::format("hub {}@{}", name, commit), open).value();
}

RangeCache* Repository::cache() const { return own_cache_ ? own_cache_.get() : state_->runtime.range_cache; }

std::string Repository::location() const { return state_->store->location(); }
const StoreCapabilities& Repository::capabilities() const { return state_->capabilities; }
unsigned Repository::parallelism() const { return std::max(state_->store->parallelism(), 1U); }
WriteSettings Repository::write_settings() const { return state_->store->write_settings(); }

void Repository::adopt_write_settings(const WriteSettings& remembered) const {
  state_->store->adopt_write_settings(remembered);
}

VersionedObject Repository::get_chain(const std::optional<ObjectVersion>& known) const {
  return get(kChainKey, limits::kChainSize, known);
}

void Repository::check_fit_for_new_run() const {
  const std::optional<fs::path>& root = capabilities().directory;
  if (!root) return;
  std::vector<std::string> names;
  for (const fs::path& entry : entries_of(*root)) {
    const std::string name = entry.filename();
    // A racing writer has made it a store by now, or trainers of PULSELoCo have.
    if (name == kChainKey || name + "/" == kRoundFolder) return;
    if (!may_be_in_new_store(name)) names.push_back(name);
  }
  if (names.empty()) return;
  fail(ErrorClass::usage,
       "{} is no store, and already holds {}; check the order of the arguments, or name a new or empty "
       "directory",
       quote(root->string()), quote(std::ranges::min(names)));
}

VersionedObject Repository::get(const std::string& key, std::uint64_t max_size,
                                const std::optional<ObjectVersion>& known) const {
  RangeCache* cache = is_mutable_key(key) || known ? nullptr : this->cache();
  const auto whole = [&] { return RangeCache::Key{location(), key, UINT64_MAX, 0}; };
  if (const auto bytes = cache != nullptr ? cache->find<Bytes>(whole()) : nullptr;
      bytes && bytes->size() <= max_size)
    return {VersionedObject::State::fetched, *bytes};
  WorkTimer timer(state_->runtime, Phase::fetch);
  VersionedObject object = call_store(key, [&] { return state_->store->get(key, max_size, known); });
  timer.add_bytes(object.bytes.size());
  if (cache != nullptr && object.state == VersionedObject::State::fetched &&
      cache->has_room_for(object.bytes.size()))
    cache->add(whole(), std::make_shared<const Bytes>(object.bytes), object.bytes.size());
  return object;
}

void Repository::get_range(const std::string& key, ByteRange range, const ByteSink& sink) const {
  WorkTimer timer(state_->runtime, Phase::fetch);
  const auto receive = [&](ByteView piece) {
    timer.add_bytes(piece.size());
    sink(piece);
  };
  download_object(key, receive, [&](const ByteSink& to) { state_->store->get_range(key, range, to); });
}

std::optional<std::uint64_t> Repository::size_of(const std::string& key) const {
  const WorkTimer timer(state_->runtime, Phase::fetch);
  return call_store(key, [&] { return state_->store->size_of(key); });
}

void Repository::put(const std::string& key, ByteView bytes) const {
  const WorkTimer timer(state_->runtime, Phase::upload, bytes.size());
  call_store(key, [&] { state_->store->put(key, bytes); });
}

bool Repository::send_swap(const std::string& key, ByteView bytes,
                           const std::optional<ObjectVersion>& expected) const {
  const WorkTimer timer(state_->runtime, Phase::upload, bytes.size());
  return call_store(key, [&] { return state_->store->compare_and_swap(key, bytes, expected); });
}

bool Repository::compare_and_swap(const std::string& key, ByteView bytes,
                                  const std::optional<ObjectVersion>& expected) const {
  if (expected && capabilities().may_replace_absent && !size_of(key)) return false;
  try {
    return send_swap(key, bytes, expected);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::unsupported) throw;
    // It took them when it was probed, so this may pass.
    if (honours_preconditions()) throw error.with_class(ErrorClass::unavailable);
  }
  const bool is_as_expected =
      expected ? get(key, UINT64_MAX, expected).state == VersionedObject::State::unchanged : !size_of(key);
  if (is_as_expected) put(key, bytes);
  return is_as_expected;
}

void Repository::remove(const std::string& key) const {
  call_store(key, [&] { state_->store->remove(key); });
}

std::vector<ListedObject> Repository::list(const std::string& prefix) const {
  const WorkTimer timer(state_->runtime, Phase::fetch);
  std::vector<ListedObject> objects;
  try {
    state_->store->list(prefix, [&](const ListedObject& object) { objects.push_back(object); });
  } catch (const Error& error) {
    if (error.origin() == ErrorOrigin::store || error.error_class() == ErrorClass::cancelled) throw;
    throw error.with_origin(ErrorOrigin::listing);
  }
  return objects;
}

std::vector<std::string> Repository::list_folders() const { return state_->store->list_folders(); }

std::optional<std::vector<ListedObject>> Repository::list_if_allowed(
    const std::vector<std::string>& folders) const {
  std::vector<std::vector<ListedObject>> listings(folders.size());
  try {
    ThreadPool(parallelism()).for_each(folders.size(), [&](unsigned, std::uint64_t i) {
      listings[i] = list(folders[i]);
    });
  } catch (const Error& error) {
    // A web server gives `usage`.
    const ErrorClass kind = error.error_class();
    if (kind != ErrorClass::denied && kind != ErrorClass::unsupported && kind != ErrorClass::usage) throw;
    return std::nullopt;
  }
  std::vector<ListedObject> objects;
  for (std::vector<ListedObject>& listing : listings) {
    for (ListedObject& object : listing) {
      if (generation_of_key(object.key)) objects.push_back(std::move(object));
    }
  }
  return objects;
}

bool Repository::honours_preconditions() const {
  if (!state_->store->honours_preconditions()) return false;
  if (!capabilities().needs_probe) return true;
  const std::scoped_lock lock(*state_->probe_mutex);
  if (state_->probe_result) return *state_->probe_result;
  const std::string key = new_probe_key();
  const auto clean_up = [&] {
    try {
      remove(key);
    } catch (const Error& error) {
      // A writer need not have the right to delete.
      notify(state_->runtime, NoticeKind::left_behind,
             fmt::format("left the test object {} in the store: {}", key, error.what()));
    }
  };
  put(key, bytes_of("first"));
  try {
    state_->probe_result = passes_probe(key);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::unsupported) {
      clean_up();
      throw;
    }
    state_->probe_result = false;
  }
  clean_up();
  return *state_->probe_result;
}

// The true condition comes before the stale one, because it settles in which form the server takes versions.
bool Repository::passes_probe(const std::string& key) const {
  if (send_swap(key, bytes_of("new"), std::nullopt)) return false;
  const ObjectVersion first = get(key, kKiB).version;
  const ByteView second = bytes_of("second");
  // A write whose reply was lost is refused when it is sent again, so look at the object too.
  const bool has_landed = send_swap(key, second, first) || std::ranges::equal(get(key, kKiB).bytes, second);
  return has_landed && !send_swap(key, bytes_of("stale"), first);
}

std::string new_probe_key() {
  std::array<std::uint8_t, 12> noise{};
  fill_random({}, noise);
  return kProbeFolder + to_hex(noise);
}

}  // namespace pulsepack

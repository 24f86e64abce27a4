#include "chain/lost_chain.h"

#include <algorithm>
#include <set>

#include "base/error_policy.h"
#include "base/fail.h"
#include "chain/spare_chain.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

// Every attempt that began at a chain has a generation above 0. That leaves the store of a single step.
bool holds_committed_steps(Store& store, const std::vector<ListedObject>& objects,
                           const std::function<bool(const Manifest&)>& is_repeated) {
  std::set<std::string_view> committed;
  for (const ListedObject& object : objects) {
    if (generation_of_key(object.key) > 0U) return true;
    if (object.key.ends_with(".anchor")) committed.insert(attempt_in_key(object.key));
  }
  for (const ListedObject& object : objects) {
    if (is_pending_mark(object.key, object.size)) committed.erase(attempt_in_key(object.key));
  }
  return std::ranges::any_of(objects, [&](const ListedObject& object) {
    if (!object.key.ends_with(".manifest") || !committed.contains(attempt_in_key(object.key))) return false;
    const VersionedObject manifest = store.get(object.key, limits::kRootSize, std::nullopt);
    return manifest.state == VersionedObject::State::fetched &&
           !is_repeated(with_error_context(object.key, [&] { return decode_manifest(manifest.bytes); }));
  });
}

void fail_unless_chain_exists(Store& store) {
  // Another writer may have created the store since the caller looked.
  if (store.size_of(kChainKey)) return;
  fail(ErrorClass::missing,
       "{} holds the steps of a run, but its chain is lost; get it back with `pulsepack repair --from "
       "MIRROR` or `pulsepack repair --recover-chain`, or write to another location",
       store.location());
}

}  // namespace

std::string_view attempt_in_key(std::string_view key) {
  key.remove_prefix(key.find('/') + 1);
  return key.substr(0, key.rfind('-'));
}

std::string mark_first_publish(Transaction& transaction) {
  std::string key = transaction.new_key("anchors", "pending");
  transaction.put(key, {});
  return key;
}

void unmark_first_publish(Store& store, const std::string& key) {
  try {
    if (!is_readable([&] { store.remove(key); })) store.put(key, Bytes{1});
  } catch (const Error&) {
    // The chain is written. The mark only makes the check for a lost chain more lenient.
  }
}

bool is_pending_mark(std::string_view key, std::uint64_t size) {
  return key.ends_with(".pending") && size == 0;
}

std::optional<std::vector<ListedObject>> list_if_allowed(Store& store,
                                                         const std::vector<std::string>& folders) {
  std::vector<ListedObject> objects;
  try {
    for (const std::string& folder : folders) {
      store.list(folder, [&](const ListedObject& object) {
        if (generation_of_key(object.key)) objects.push_back(object);
      });
    }
  } catch (const Error& error) {
    // A web server gives `usage`.
    const ErrorClass kind = error.error_class();
    if (kind != ErrorClass::denied && kind != ErrorClass::unsupported && kind != ErrorClass::usage) throw;
    return std::nullopt;
  }
  return objects;
}

void check_no_chain_was_lost(Store& store, const std::function<bool(const Manifest&)>& is_repeated) {
  const std::optional<std::vector<ListedObject>> objects = list_if_allowed(store);
  if (objects && holds_committed_steps(store, *objects, is_repeated)) fail_unless_chain_exists(store);
}

void check_no_chain_was_lost(Store& store, const std::vector<ListedObject>& objects,
                             const std::set<std::string>& manifests, std::uint64_t generation) {
  const auto mark = std::ranges::find(objects, kFirstCopyKey, &ListedObject::key);
  if (mark != objects.end() && is_pending_mark(mark->key, mark->size)) return;
  std::vector<ListedObject> foreign = objects;
  std::erase_if(foreign, [&](const ListedObject& object) {
    if (is_spare_key(object.key)) return generation_of_spare(object.key) <= generation;
    return object.key.ends_with(".manifest") ? manifests.contains(object.key)
                                             : generation_of_key(object.key) > 0U;
  });
  if (holds_committed_steps(store, foreign, [](const Manifest&) { return false; }))
    fail_unless_chain_exists(store);
}

}  // namespace pulsepack

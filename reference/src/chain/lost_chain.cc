#include "chain/lost_chain.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

// What the keys of one transaction share.
std::string_view attempt_in_key(std::string_view key) {
  key.remove_prefix(key.find('/') + 1);
  return key.substr(0, key.rfind('-'));
}

// Every attempt that began at a chain has a generation above 0. That leaves the store of a single step.
bool holds_committed_steps(Store& store, const std::vector<ListedObject>& objects,
                           const std::function<bool(const Manifest&)>& is_repeated) {
  std::set<std::string_view> committed;
  for (const ListedObject& object : objects) {
    if (generation_of_key(object.key) > 0U) return true;
    if (object.key.ends_with(".anchor")) committed.insert(attempt_in_key(object.key));
  }
  for (const ListedObject& object : objects) {
    if (object.key.ends_with(".pending")) committed.erase(attempt_in_key(object.key));
  }
  return std::ranges::any_of(objects, [&](const ListedObject& object) {
    if (!object.key.ends_with(".manifest") || !committed.contains(attempt_in_key(object.key))) return false;
    const VersionedObject manifest = store.get(object.key, limits::kRootSize, std::nullopt);
    return manifest.state == VersionedObject::State::fetched &&
           !is_repeated(with_error_context(object.key, [&] { return decode_manifest(manifest.bytes); }));
  });
}

}  // namespace

std::string mark_first_publish(Transaction& transaction) {
  std::string key = transaction.new_key("anchors", "pending");
  transaction.put(key, {});
  return key;
}

void unmark_first_publish(Store& store, const std::string& key) {
  try {
    store.remove(key);
  } catch (const Error&) {
    // The step is published. The mark means nothing once there is a second one, and a sweep removes it.
  }
}

std::optional<std::vector<ListedObject>> list_run_objects(Store& store) {
  std::vector<ListedObject> objects;
  try {
    for (const char* folder : {"anchors/", "deltas/", "manifests/", "pages/"}) {
      store.list(folder, [&](const ListedObject& object) {
        if (generation_of_key(object.key)) objects.push_back(object);
      });
    }
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::denied && error.error_class() != ErrorClass::unsupported) throw;
    return std::nullopt;
  }
  return objects;
}

void check_no_chain_was_lost(Store& store, const std::function<bool(const Manifest&)>& is_repeated) {
  const std::optional<std::vector<ListedObject>> objects = list_run_objects(store);
  if (!objects || !holds_committed_steps(store, *objects, is_repeated)) return;
  // Another writer may have created the store since the caller looked.
  if (!store.size_of(kChainKey)) fail_lost_chain(store);
}

void fail_lost_chain(const Store& store) {
  fail(ErrorClass::missing,
       "{} holds the steps of a run, but its chain is lost; get it back with `pulsepack repair --from "
       "MIRROR` or `pulsepack repair --recover-chain`, or write to another location",
       store.location());
}

}  // namespace pulsepack

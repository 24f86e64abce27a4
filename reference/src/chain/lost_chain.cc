#include "chain/lost_chain.h"

#include <algorithm>
#include <set>

#include "base/error_policy.h"
#include "base/fail.h"
#include "chain/spare_chain.h"
#include "format/limits.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// A key with a generation above 0 proves that a chain existed. Otherwise, look for a finished first step.
bool holds_committed_steps(const Repository& repository, const std::vector<ListedObject>& objects,
                           const std::function<bool(const Manifest&)>& is_repeated) {
  std::set<std::string_view> committed;
  for (const ListedObject& object : objects) {
    if (generation_of_key(object.key) > 0U) return true;
    if (has_suffix_of(ObjectKind::anchor, object.key)) committed.insert(attempt_in_key(object.key));
  }
  for (const ListedObject& object : objects) {
    if (is_pending_mark(object.key, object.size)) committed.erase(attempt_in_key(object.key));
  }
  return std::ranges::any_of(objects, [&](const ListedObject& object) {
    if (!has_suffix_of(ObjectKind::manifest, object.key) || !committed.contains(attempt_in_key(object.key)))
      return false;
    const VersionedObject manifest = repository.get(object.key, limits::kRootSize);
    return manifest.state == VersionedObject::State::fetched &&
           !is_repeated(with_error_context(object.key, [&] { return decode_manifest(manifest.bytes); }));
  });
}

void fail_unless_chain_exists(const Repository& repository) {
  // Another writer may have created the store since the caller looked.
  if (repository.has_chain()) return;
  fail(ErrorClass::missing, {Advice::repair_from_mirror, Advice::recover_chain},
       "{} holds the steps of a run, but its chain is lost; write to another location, or get it back",
       repository.location());
}

}  // namespace

void unmark_first_publish(const Repository& repository, const std::string& key) {
  try {
    if (!is_readable([&] { repository.remove(key); })) repository.put(key, Bytes{1});
  } catch (const Error&) {
    // The chain is written. The mark only makes the check for a lost chain more lenient.
  }
}

void check_no_chain_was_lost(const Repository& repository,
                             const std::function<bool(const Manifest&)>& is_repeated) {
  const std::optional<std::vector<ListedObject>> objects = repository.list_if_allowed();
  if (objects && holds_committed_steps(repository, *objects, is_repeated))
    fail_unless_chain_exists(repository);
}

void check_no_chain_was_lost(const Repository& repository, const std::vector<ListedObject>& objects,
                             const std::set<std::string>& manifests, std::uint64_t generation) {
  const auto mark = std::ranges::find(objects, kFirstCopyKey, &ListedObject::key);
  if (mark != objects.end() && is_pending_mark(mark->key, mark->size)) return;
  std::vector<ListedObject> foreign = objects;
  std::erase_if(foreign, [&](const ListedObject& object) {
    if (is_spare_key(object.key)) return generation_of_spare(object.key) <= generation;
    return has_suffix_of(ObjectKind::manifest, object.key) ? manifests.contains(object.key)
                                                           : generation_of_key(object.key) > 0U;
  });
  if (holds_committed_steps(repository, foreign, [](const Manifest&) { return false; }))
    fail_unless_chain_exists(repository);
}

}  // namespace pulsepack

#include "prune/garbage.h"

#include <set>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/thread_pool.h"

namespace pulsepack {
namespace {

using ObjectLister = std::function<std::vector<NamedObject>(std::uint64_t index)>;

void list_in_parallel(const Repository& repository, std::uint64_t count, const Runtime& runtime,
                      const ObjectLister& list, const std::function<void(const NamedObject&)>& visit) {
  std::mutex mutex;
  ThreadPool(repository.parallelism()).for_each(count, [&](unsigned, std::uint64_t i) {
    throw_if_cancelled(runtime);
    const std::vector<NamedObject> objects = list(i);
    const std::scoped_lock lock(mutex);
    for (const NamedObject& object : objects) visit(object);
  });
}

}  // namespace

Garbage garbage_of_plan(const Repository& repository, const PrunePlan& plan, std::vector<std::string>& absent,
                        const Runtime& runtime) {
  std::mutex mutex;
  Garbage garbage;
  std::set<std::string> pages;
  const auto list_dropped = [&](std::uint64_t i) {
    try {
      return i < plan.dropped.size()
                 ? objects_of_manifest(repository, plan.dropped[i].manifest)
                 : objects_of_edge(repository, plan.dropped_edges[i - plan.dropped.size()]);
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::missing) throw;
      const std::scoped_lock lock(mutex);
      absent.emplace_back(error.what());
      return std::vector<NamedObject>();
    }
  };
  list_in_parallel(repository, plan.dropped.size() + plan.dropped_edges.size(), runtime, list_dropped,
                   [&](const NamedObject& object) {
                     garbage.emplace(object.key, object.size);
                     if (object.kind == ObjectKind::file_page || object.kind == ObjectKind::tensor_page ||
                         object.kind == ObjectKind::digest_page) {
                       pages.insert(object.key);
                     }
                   });
  // A layout seldom changes, so the first kept manifest usually accounts for all the pages.
  for (auto kept = plan.kept.begin(); kept != plan.kept.end() && !pages.empty(); ++kept) {
    throw_if_cancelled(runtime);
    for (const NamedObject& object : objects_of_manifest(repository, kept->second.record.manifest)) {
      pages.erase(object.key);
      garbage.erase(object.key);
    }
  }
  return garbage;
}

void spare_edges(const Repository& repository, std::span<const EdgeRecord> edges, Garbage& garbage,
                 const Runtime& runtime) {
  const auto list_present = [&](std::uint64_t i) {
    std::vector<NamedObject> objects = objects_of_edge(repository, edges[i]);
    for (const NamedObject& object : objects) {
      if (object.key == edges[i].root.key) continue;
      const std::optional<std::uint64_t> size = repository.size_of(object.key);
      if (size == object.size) continue;
      with_error_context(object.key, [&] {
        fail(size ? ErrorClass::corrupt : ErrorClass::missing, "a step that stays needs it, and it is {}",
             size ? "of the wrong size" : "missing");
      });
    }
    return objects;
  };
  list_in_parallel(repository, edges.size(), runtime, list_present,
                   [&](const NamedObject& object) { garbage.erase(object.key); });
}

ObjectTally tally_of(const Garbage& garbage) {
  ObjectTally tally{garbage.size()};
  for (const auto& [key, size] : garbage) tally.size += size;
  return tally;
}

void remove_garbage(const Repository& repository, const Garbage& garbage, const Runtime& runtime) {
  std::vector<const std::string*> keys;
  for (const auto& [key, size] : garbage) keys.push_back(&key);
  ProgressMeter meter(runtime, "deleting", tally_of(garbage).size);
  ThreadPool(repository.parallelism()).for_each(keys.size(), [&](unsigned, std::uint64_t i) {
    repository.remove(*keys[i]);
    meter.advance(garbage.at(*keys[i]));
  });
}

}  // namespace pulsepack

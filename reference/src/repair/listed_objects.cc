#include "repair/listed_objects.h"

#include "base/fail.h"
#include "base/runtime.h"
#include "base/thread_pool.h"
#include "pipeline/transaction.h"
#include "verify/fault_log.h"

namespace pulsepack {
namespace {

std::optional<ObjectKind> root_kind_of(Store& store, const ListedImmutable& object) {
  if (object.key.ends_with(".tmp") || object.size < kHeaderSize) return std::nullopt;
  Bytes header;
  if (!is_transaction_key(object.key)) {
    FaultLog(nullptr).passes(object.key, [&] {
      store.get_range(object.key, {0, kHeaderSize},
                      [&](ByteView piece) { header.insert(header.end(), piece.begin(), piece.end()); });
    });
  }
  const bool has_header = header.size() == kHeaderSize && has_magic(header);
  for (const ObjectKind kind : {ObjectKind::manifest, ObjectKind::anchor, ObjectKind::delta}) {
    if (has_header ? kind_of(header) == kind : object.key.ends_with(fmt::format(".{}", name_of(kind))))
      return kind;
  }
  return std::nullopt;
}

}  // namespace

std::vector<ListedImmutable> list_immutable_objects(Store& store, const Runtime& runtime) {
  std::vector<ListedImmutable> objects;
  store.list("", [&](const ListedObject& object) {
    if (const std::optional<std::uint64_t> generation = generation_of_key(object.key))
      objects.push_back({object.key, object.size, *generation});
  });
  ThreadPool(store.parallelism()).for_each(objects.size(), [&](unsigned, std::uint64_t i) {
    throw_if_cancelled(runtime);
    objects[i].root_kind = root_kind_of(store, objects[i]);
  });
  return objects;
}

}  // namespace pulsepack

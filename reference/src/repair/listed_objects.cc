#include "repair/listed_objects.h"

#include "base/fail.h"
#include "base/runtime.h"
#include "base/thread_pool.h"
#include "repository/attempt.h"
#include "verify/fault_log.h"

namespace pulsepack {
namespace {

std::optional<ObjectKind> root_kind_of(const Repository& repository, const ListedImmutable& object) {
  if (object.key.ends_with(kTemporaryKeySuffix) || object.size < kHeaderSize) return std::nullopt;
  Bytes header;
  if (!is_attempt_key(object.key)) {
    FaultLog(nullptr).passes(object.key, [&] {
      repository.get_range(object.key, {0, kHeaderSize},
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

std::vector<ListedImmutable> list_immutable_objects(const Repository& repository, const Runtime& runtime) {
  std::vector<ListedImmutable> objects;
  for (const ListedObject& object : repository.list("")) {
    if (const std::optional<std::uint64_t> generation = generation_of_key(object.key))
      objects.push_back({object.key, object.size, *generation});
  }
  ThreadPool(repository.parallelism()).for_each(objects.size(), [&](unsigned, std::uint64_t i) {
    throw_if_cancelled(runtime);
    objects[i].root_kind = root_kind_of(repository, objects[i]);
  });
  return objects;
}

}  // namespace pulsepack

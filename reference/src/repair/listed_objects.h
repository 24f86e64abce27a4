// What a listing shows of a store whose chain is lost.
#pragma once

#include "format/object.h"
#include "repository/repository.h"

namespace pulsepack {

struct ListedImmutable {
  std::string key;
  std::uint64_t size = 0;
  std::uint64_t generation = 0;
  std::optional<ObjectKind> root_kind;  // for a manifest, an anchor or a delta
};

// Other writers name their keys as they like, so it reads the header of each object that we did not name.
std::vector<ListedImmutable> list_immutable_objects(const Repository& repository, const Runtime& runtime);

}  // namespace pulsepack

// Restores lost objects from replicas of the store, which the specification calls mirrors (spec/mirrors.md).
#pragma once

#include "chain/reachable.h"
#include "pulsepack/repair.h"

namespace pulsepack {

// The object's right bytes, if the replicas have them. A pack may be pieced together from several damaged
// copies, including that in `store`.
std::optional<Bytes> find_in_replicas(const Repository& repository, const RepairOptions& options,
                                      const NamedObject& object);

// The newest intact chain among the replicas.
std::optional<ChainView> newest_replica_chain(const RepairOptions& options);

// Replaces an absent or damaged chain, and says whether it did. Leaves any other as it is.
// Either way, the store then writes as its chain says.
bool put_back_chain(const Repository& repository, const RepairOptions& options, const Runtime& runtime);

}  // namespace pulsepack

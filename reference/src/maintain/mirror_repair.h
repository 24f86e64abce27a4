// Putting back identical bytes from mirrors (spec/mirrors.md).
#pragma once

#include "maintain/reachable.h"
#include "pulsepack/repair.h"

namespace pulsepack {

// The object's right bytes, if the mirrors have them. A pack may be pieced together from several damaged
// copies, `store`'s among them.
std::optional<Bytes> find_in_mirrors(Store& store, const RepairOptions& options, const NamedObject& object);

// The latest of the mirrors' chains that are intact.
std::optional<ChainView> newest_mirror_chain(const RepairOptions& options);

// Replaces an absent or damaged chain, and says whether it did. Leaves any other as it is.
bool put_back_chain(Store& store, const RepairOptions& options, const Runtime& runtime);

}  // namespace pulsepack

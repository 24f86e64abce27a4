// Goes through steps in order, with the small objects of the next ones already on their way.
#pragma once

#include "repository/chain_view.h"

namespace pulsepack {

enum class Prefetched {
  roots,     // the manifest with its pages, and the roots of the edges
  payloads,  // those too of the delta from the record before
};

// Calls `visit` with each position in `records`, on this thread. What it reads through `cached`, which comes
// from Repository::with_cache(), is then mostly there. Damage is left for `visit` to find.
void visit_prefetched(const Repository& cached, std::span<const StepRecord> records, Prefetched what,
                      const std::function<void(std::size_t)>& visit);

}  // namespace pulsepack

// Gives a mirror the blocks that its chain borrows, so that it stands alone (spec/origins.md).
#pragma once

#include "repository/origin_stores.h"

namespace pulsepack {

struct StandInWork {
  std::uint64_t objects = 0;  // that were written
  std::uint64_t size = 0;
};

enum class StandInCheck { size, bytes };

// Adds what the stand-in lacks of the blocks that these records of `source` borrow, and replaces its packs
// that fail the check. `source` may be the mirror's own chain.
StandInWork update_stand_in(const ChainView& source, std::span<const StepRecord> records,
                            const Repository& mirror, StandInCheck check, const Runtime& runtime);

// For a store whose chains borrow nothing.
void remove_stand_in(const Repository& repository);

}  // namespace pulsepack

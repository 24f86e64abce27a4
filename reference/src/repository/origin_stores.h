// Finds the stores that a fork's origin may be in, and a mirror's stand-in for it (spec/origins.md).
#pragma once

#include "repository/reachable.h"

namespace pulsepack {

// The places that the user gave, by option and in PULSEPACK_ORIGIN.
std::vector<std::string> given_origins(const Repository& fork);

// The store that the origin's own location leads to. Throws `missing` if a reader may not go there.
Repository follow_location(const Repository& fork, const Origin& origin);

struct OriginStep {
  ChainView view;
  StepRecord record;
};

// Throws `missing` unless that store has the origin's step.
OriginStep find_origin_step_in(const Repository& store, const Origin& origin);
// The same for the store that its location leads to, or else for the first of the given ones that has it.
OriginStep find_origin_step(const Repository& fork, const Origin& origin);

// Throws `conflict` if pruning the parent could break the fork, and `missing` if the parent is lost.
void check_pinned(const Repository& fork, const Origin& origin);
// Gives the first of those as a notice.
void report_lost_pin(const ChainView& fork, const Runtime& runtime);

// The anchors of these records that borrow, oldest first, each with its record.
std::vector<std::pair<StepRecord, EdgeRecord>> borrowing_anchors(std::span<const StepRecord> records);

struct StandIn {
  ObjectRef root;
  Edge edge;

  Hop hop() const { return {root, edge.target}; }
  // Its packs and their indexes.
  std::vector<NamedObject> objects() const;
};

// Empty if the store has none.
std::optional<StandIn> fetch_stand_in(const Repository& repository);
StandIn decode_stand_in(ByteView object);

}  // namespace pulsepack

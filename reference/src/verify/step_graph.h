// The steps of a chain and the edges between them, with what a check has found out about each.
#pragma once

#include "format/chain.h"
#include "repository/repository.h"

namespace pulsepack {

enum class EdgeHealth : std::uint8_t {
  unusable,  // its root is bad, or does not fit the chain
  damaged,   // a pack or an index is bad, or it decodes to the wrong bytes
  blocked,   // it could not be verified, because what it builds on is lost
  intact,    // as far as it was checked
  verified,  // it was decoded, and gave the digests of its step
};

struct ManifestFacts {
  std::uint64_t block_count = 0;
  ContentDigest checkpoint_digest;
};

struct AuditedStep {
  StepRecord record;
  std::optional<ManifestFacts> facts;  // empty if the manifest or one of its pages is bad
  std::vector<EdgeHealth> edges;       // one for each of the record's
  bool was_rebuilt = false;            // by a deep check, perhaps around the damage in an edge

  // Set by StepGraph::settle().
  bool is_connected = false;                 // known records lead to it from an anchor
  std::optional<std::size_t> incoming_edge;  // the last edge of the cheapest path on which no object is bad
  std::uint64_t cost = 0;
};

// The steps that could be read, oldest first.
class StepGraph {
 public:
  std::vector<AuditedStep> steps;

  const AuditedStep* find(Serial serial) const;
  // The edge's base must be among the steps.
  Hop hop(const AuditedStep& step, const EdgeRecord& edge) const;

  // Finds the best incoming edge of each step up to `serial`. The health of their edges must be final.
  void settle(Serial serial);
  // Whether an undamaged path leads to a settled step. Always true of kNoBase.
  bool has_path(Serial serial) const;
  std::vector<Hop> path_to(Serial serial) const;

 private:
  std::size_t settled_ = 0;
};

}  // namespace pulsepack

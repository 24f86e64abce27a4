// What a listing shows of a store whose chain is lost.
#pragma once

#include "repository/reachable.h"

namespace pulsepack {

struct ListedImmutable {
  std::string key;
  std::uint64_t size = 0;
  std::uint64_t generation = 0;
  std::optional<ObjectKind> root_kind;  // for a manifest, an anchor or a delta
};

// Other implementations name their objects as they like, so this reads the header of any with a foreign key.
std::vector<ListedImmutable> list_immutable_objects(const Repository& repository, const Runtime& runtime);

// The latest surviving state of the lost chain: the damaged chain itself, a spare, or a mirror's chain.
struct EarlierChain {
  ChainView view;
  ReadableRecords found;
  bool is_draft = false;  // its commit may not have landed
  bool is_from_mirror = false;
  // A later spare could not be read.
  bool is_outdated = false;
  // The latest signed spare. It gives the run's key even if `view` is a later draft, which is unsigned.
  std::optional<ChainView> signed_spare;
};

// `own` is the store's chain, if only pages of it are lost.
std::optional<EarlierChain> find_earlier_chain(const Repository& repository,
                                               const std::vector<ListedImmutable>& listing, const RunId& run,
                                               const std::optional<ChainView>& own,
                                               const std::optional<ChainView>& mirror);

struct ListedSteps {
  RunId run;
  std::optional<EarlierChain> earlier;
  std::vector<StepRecord> records;  // oldest first, and not empty
  std::uint64_t highest_generation = 0;
  std::vector<std::string> left_out;
  std::vector<std::string> doubts;  // why the lost chain may have had other tags or live steps
  std::optional<Origin> origin;     // of the anchors that borrow
};

// `own` is the store's chain if only pages of it are lost, and `mirror` a mirror's. Without either, takes the
// run that has the most manifests. Throws `not_found` if no step can be placed.
ListedSteps list_steps(const Repository& repository, const std::optional<ChainView>& own,
                       const std::optional<ChainView>& mirror, const Runtime& runtime);

}  // namespace pulsepack

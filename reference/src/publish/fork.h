// Starting a run from an origin (spec/origins.md).
#pragma once

#include "pipeline/edge_builder.h"
#include "pulsepack/publish.h"
#include "store/hub.h"

namespace pulsepack {

// The repository, with the origin that the options name as a place to read it from.
Repository with_given_origin(const Repository& repository, const PublisherOptions& options);

// For a store that exists. Throws `usage` if it has another origin, or if this one would make a cycle.
void check_given_origin(const ChainView& view, const OriginOptions& given, const Runtime& runtime);

// The origin of a run that has no step yet. Takes its pin back unless the fork comes to exist.
class NewFork {
 public:
  NewFork(Repository fork, const PublisherOptions& options, Workers& workers);
  NewFork(const NewFork&) = delete;
  ~NewFork();

  const RunId& run() const { return run_; }
  // Chooses the origin's step or commit, and pins it. Later calls do nothing.
  void reserve();
  // Reserves the origin, and only then reads it.
  Loan open(const Layout& target);
  // After open(). Null for an origin on the hub.
  const StoredStep* step() const { return step_ ? &*step_ : nullptr; }

  // Set this before a commit that names the origin.
  void set_may_exist() { may_exist_ = true; }

 private:
  Origin reserve_step(const Repository& parent);
  StepRecord pin(const Repository& parent, const StepSelector& step);

  Repository fork_;
  const OriginOptions& given_;
  const std::optional<HubName> on_hub_;
  const std::optional<SigningKey>& key_;
  RunId run_;
  Workers& workers_;
  std::string pin_;
  // One of these is set once the origin is reserved.
  std::optional<HubListing> listing_;
  std::optional<Origin> origin_;
  std::optional<StoredStep> step_;
  bool may_exist_ = false;
};

}  // namespace pulsepack

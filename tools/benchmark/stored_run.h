// The library's own path from a trainer to a follower, without the chain and the manifests.
#pragma once

#include "method.h"
#include "repository/repository.h"
#include "store/memory_store.h"

namespace pulsepack::bench {

// Edges in a store in memory. All steps have one layout.
class StoredRun {
 public:
  StoredRun(const EncodingOptions& options, DigestScheme scheme, Workers& workers)
      : options_(options), scheme_(scheme), workers_(workers) {}

  // Codes, hashes and stores an edge, which is an anchor if `base` is null. Returns the size of its payloads.
  std::uint64_t add(Snapshot* base, Snapshot& target);
  std::size_t size() const { return hops_.size(); }
  // The store keeps its memory for the next edges, as the baselines keep that of their output.
  void clear();

  // Takes `weights` through `count` edges as a follower does: it prepares, verifies, and then commits.
  void apply(Snapshot& weights, std::size_t first, std::size_t count, Checks checks);

 private:
  EncodingOptions options_;
  DigestScheme scheme_;
  Workers& workers_;
  MemoryStore store_;
  std::vector<Hop> hops_;
  std::vector<std::vector<ItemDigest>> results_;
};

}  // namespace pulsepack::bench

// Gets a store's lost objects and its lost chain back from its mirrors (spec/mirrors.md).
#pragma once

#include "pulsepack/repair.h"
#include "repository/reachable.h"

namespace pulsepack {

// The arguments must outlive it. Thread-safe.
class MirrorRepair {
 public:
  MirrorRepair(const Repository& repository, const RepairOptions& options, const Runtime& runtime);

  // The object's right bytes, if the mirrors have them. A pack may be pieced together from several damaged
  // copies, including the store's own.
  std::optional<Bytes> find(const NamedObject& object) const;

  // The newest intact chain among the mirrors.
  std::optional<ChainView> newest_chain() const;

  // Replaces the store's chain if it is absent or damaged, and says whether it did. Either way, later writes
  // use the settings that the chain remembers.
  bool put_back_chain() const;

 private:
  const Repository& repository_;
  const RepairOptions& options_;
  const Runtime& runtime_;
  std::vector<Repository> mirrors_;
};

}  // namespace pulsepack

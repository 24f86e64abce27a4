// The run, the key and the chain that a shared directory has seen, for ranks that have no Puller to keep it.
#pragma once

#include "base/file.h"
#include "chain/chain_reader.h"

namespace pulsepack {

// Make it before polling the store. Otherwise a chain that another rank has seen since would make this one's
// look like a rollback.
class ChainMemory {
 public:
  // Throws `corrupt` if the record is damaged.
  explicit ChainMemory(fs::path directory);

  // Throws unless the chain continues the remembered one.
  void check(const ChainView& view, ChainReader::Options options) const;
  // Durably, unless another rank has recorded a newer one. The caller keeps other ranks out.
  void advance_to(const ChainView& view) const;

 private:
  Hints ways_out() const;

  fs::path directory_;
  std::optional<LastSeenChain> seen_;
};

}  // namespace pulsepack

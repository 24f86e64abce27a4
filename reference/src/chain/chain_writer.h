// The one way in which a chain changes: authenticate, check, edit, sign, compare-and-swap (spec/writing.md).
#pragma once

#include "chain/chain_edit.h"
#include "chain/succession.h"

namespace pulsepack {

// What a writer checks before it replaces a chain.
void check_signer(const RunIdentity& identity, const std::optional<SigningKey>& key);
void check_write_features(const ChainView& view);
void check_preconditions_work(Store& store, bool single_writer);

// Fills in the edit, after checking its own preconditions against `current`, which is null in a new store.
// Throws `conflict` if they no longer hold. It runs again for each chain that wins a race against it.
using ChainChange = std::function<void(const ChainView* current, ChainEdit& edit)>;

// Refuses a chain that does not continue the last one that it saw. Not thread-safe; a copy is independent.
class ChainWriter {
 public:
  ChainWriter(Store& store, WriterOptions options, const Runtime& runtime);

  Store& store() const { return store_; }

  // The current chain, which this writer's key may continue.
  std::optional<ChainView> load_if_exists();
  ChainView load();

  // `from` is the chain that the attempt began at, and `run` the id to give a store that has none.
  // Returns the keys of the chain pages that the commit replaced.
  std::vector<std::string> commit(std::optional<ChainView> from, Attempt& attempt, const ChainChange& change,
                                  const RunId& run = {});

 private:
  struct Proposal {
    Bytes object;
    ChainMemory memory;
    std::vector<std::string> superseded;
  };

  void accept(const ChainView& view);
  Proposal propose(const std::optional<ChainView>& current, Attempt& attempt, const ChainChange& change,
                   const RunId& run);
  bool swap(std::optional<ChainView>& current, const Proposal& proposal, Attempt& attempt,
            bool& fate_unknown);

  Store& store_;
  WriterOptions options_;
  const Runtime& runtime_;
  std::optional<ChainMemory> memory_;
};

}  // namespace pulsepack

// The one way in which a chain changes: authenticate, check, edit, sign, compare-and-swap (spec/writing.md).
#pragma once

#include "chain/chain_edit.h"
#include "chain/chain_reader.h"

namespace pulsepack {

// What a writer checks before it replaces a chain.
void check_signer(const RunIdentity& identity, const std::optional<SigningKey>& key);
void check_write_features(const ChainView& view);
void check_preconditions_work(const Repository& repository, bool single_writer);

// Checks its preconditions against `current`, which is null in a new store, and fills in the edit. Throws
// `conflict` if they no longer hold. It is called again after each lost race.
using ChainChange = std::function<void(const ChainView* current, ChainEdit& edit)>;

// Refuses a chain that does not continue the last one that it saw. Not thread-safe; a copy is independent.
class ChainWriter {
 public:
  ChainWriter(const Repository& repository, WriterOptions options, const Runtime& runtime);

  const Repository& repository() const { return repository_; }

  // It accepts only chains that this writer's key may continue, and makes the store write as they say.
  ChainReader& reader() { return reader_; }
  std::optional<ChainView> load_if_exists();
  ChainView load() { return reader_.load(); }

  // Each later commit applies this to the chain's settings. The options of the store's URL need no call.
  void change_settings(std::function<void(StoreSettings&)> change) { settings_change_ = std::move(change); }
  // The settings as this writer's next commit would leave them.
  StoreSettings settings_after(StoreSettings settings) const;

  // `from` is the chain that the attempt began at, and `run` the id to give a store that has none.
  // Deletes the chain pages that the commit replaced, and returns the keys of those that it failed to.
  std::vector<std::string> commit(std::optional<ChainView> from, Attempt& attempt, const ChainChange& change,
                                  const RunId& run = {});
  // For a change that needs no new object.
  void commit(const ChainChange& change);

 private:
  struct Proposal {
    Bytes object;
    LastSeenChain chain;
    std::vector<std::string> superseded;
    std::string draft;  // its key, if the commit needs a spare of the chain
  };

  Proposal propose(const std::optional<ChainView>& current, Attempt& attempt, const ChainChange& change,
                   const RunId& run);
  bool swap(std::optional<ChainView>& current, const Proposal& proposal, Attempt& attempt,
            bool& fate_unknown);
  void replace_spare(Proposal& landed);

  Repository repository_;
  WriterOptions options_;
  const Runtime& runtime_;
  ChainReader reader_;
  std::function<void(StoreSettings&)> settings_change_;
};

}  // namespace pulsepack

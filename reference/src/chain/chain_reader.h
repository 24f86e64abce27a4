// The one way to read a store's chain: conditional polling, rollback protection, and retries after a prune.
#pragma once

#include "chain/succession.h"
#include "repository/kept_chains.h"

namespace pulsepack {

// What to do with a chain that is older than one seen before.
enum class OnOlderChain {
  fail,  // throw `rollback`
  wait,  // a cache may be stale: give a notice, and go on with the last good chain
};

// Accepts only chains that continue the last one that it saw. Not thread-safe; a copy is independent.
class ChainReader {
 public:
  struct Options {
    std::optional<PublicKey> trust;  // empty: the first key that is seen is pinned
    std::function<void(const Notice&)> on_notice;
    bool announces_pinned_key = false;
    // Throws if a chain that continues the last one is still of no use.
    std::function<void(const ChainView&)> check;
    // These keep the last-seen chain from one process to the next. `load` gets the first chain that arrives.
    std::function<std::optional<LastSeenChain>(const ChainView&)> load;
    std::function<void(const LastSeenChain&)> save;
    Hints ways_out;  // how the user can make it accept a chain that it refuses
  };

  ChainReader(const Repository& repository, Options options)
      : repository_(repository), options_(std::move(options)) {}

  const Repository& repository() const { return repository_; }

  // Empty only for a store that never had a chain: starting a new run in place of a lost one would hide the
  // loss.
  std::optional<ChainView> load_if_exists();
  ChainView load();

  // Runs `work` on the current chain. If it fails in a way that a later commit explains, as when prune has
  // deleted an object, runs it again on the newer chain. Does nothing if there is only an older one to wait
  // out.
  void with_chain(const std::function<void(const ChainView&)>& work,
                  OnOlderChain on_older = OnOlderChain::fail);
  // The same for work on one step. In a mirror, the chain may be an earlier one that has more of the step.
  void with_step(const StepSelector& step,
                 const std::function<void(const ChainView&, const StepRecord&)>& work);
  // The same for work that returns false if a newer chain might give another result.
  void repeat_while_overtaken(const std::function<bool(const ChainView&)>& work,
                              OnOlderChain on_older = OnOlderChain::fail);

  // Takes a chain that the caller has fetched itself. False if it is to be waited out.
  bool accept(ChainView view, OnOlderChain on_older = OnOlderChain::fail);
  const std::optional<LastSeenChain>& last_seen() const { return last_seen_; }
  // Goes on from a chain that this reader did not fetch, such as one just committed, on this or another
  // store.
  void continue_from(std::optional<LastSeenChain> chain, const Repository& repository);

 private:
  // False if the store has no chain.
  bool poll(OnOlderChain on_older);
  [[noreturn]] void fail_absent() const;

  Repository repository_;
  Options options_;
  std::optional<LastSeenChain> last_seen_;
  std::optional<ChainView> view_;
  std::optional<ObjectVersion> older_version_;               // of a chain that is being waited out
  std::optional<std::pair<Digest, SelectedStep>> selected_;  // by with_step(), in the chain with that hash
};

}  // namespace pulsepack

// A store with the key and the chain that a reader has seen in it. A follower shares it with the steps that
// it opens, so that they trust the same key and notice the same rollbacks.
#pragma once

#include "chain/chain_reader.h"
#include "pulsepack/follower.h"

namespace pulsepack {

struct StoreReader {
  // Sets `options.on_notice` itself.
  StoreReader(std::shared_ptr<Store> opened, Runtime given, ChainReader::Options options, OnOlderChain older);
  StoreReader(const StoreReader&) = delete;

  // Empty while the store has no chain, or only an older one than was seen.
  std::optional<Head> poll_head();
  // Runs `work` on that step. Throws `unavailable` while there is only an older chain to wait out.
  void with_step(const StepSelector& step,
                 const std::function<void(const ChainView&, const StepRecord&)>& work);
  // Keeps the last-seen chain.
  void resume(std::shared_ptr<Store> opened, Runtime given);

  std::shared_ptr<Store> store;
  Runtime runtime;
  ChainReader chain;
  OnOlderChain on_older;
  // The last version of each small file that was read, by path. A follower reads a config at every step, and
  // finding even an unchanged file takes the index of every delta since the anchor.
  std::map<std::string, std::pair<Digest, Bytes>> small_files;
};

[[noreturn]] void fail_older_chain();

}  // namespace pulsepack

// A store with the key and the chain that a reader has seen in it. A follower shares it with the steps that
// it opens, so that they trust the same key and notice the same rollbacks.
#pragma once

#include "chain/chain_reader.h"
#include "pulsepack/follower.h"

namespace pulsepack {

struct StoreReader {
  using StepWork = std::function<void(const ChainView&, const StepRecord&)>;

  // Sets `options.on_notice` itself.
  StoreReader(std::shared_ptr<Store> opened, Runtime given, ChainReader::Options options, OnOlderChain older);
  StoreReader(const StoreReader&) = delete;

  // Empty while the store has no chain, or only an older one than was seen.
  std::optional<Head> poll(const StepSelector& step);
  // Runs `work` on that step. Throws `unavailable` while there is only an older chain to wait out.
  void with_step(const StepSelector& step, const StepWork& work);
  // The same, for a step that is then read in many parts.
  void open_step(const StepSelector& step, const StepWork& work);
  // For a step that was opened. What a chain names never changes, so this asks for a newer chain only if
  // `work` fails on the one that it had.
  void read_step(const StepContents& step, const StepWork& work);
  // Keeps the last-seen chain.
  void resume(std::shared_ptr<Store> opened, Runtime given);

  std::shared_ptr<Store> store;
  Runtime runtime;
  ChainReader chain;
  OnOlderChain on_older;
  std::optional<std::pair<ChainView, StepRecord>> last_opened;
  // The last version of each small file that was read, by path. A follower reads a config at every step, and
  // finding even an unchanged file takes the index of every delta since the anchor.
  std::map<std::string, std::pair<Digest, Bytes>> small_files;
};

[[noreturn]] void fail_older_chain();

}  // namespace pulsepack

// Asking a store for its head, without fetching the step.
#pragma once

#include "chain/chain_reader.h"
#include "pulsepack/follower.h"

namespace pulsepack {

inline std::optional<Head> poll_head(ChainReader& chain) {
  std::optional<Head> head;
  try {
    chain.with_chain(
        [&](const ChainView& view) {
          head = {view.head().step, view.head().manifest.sha256};
        },
        OnOlderChain::wait);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::not_found) throw;
  }
  return head;
}

}  // namespace pulsepack

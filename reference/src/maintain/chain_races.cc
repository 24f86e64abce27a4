#include "maintain/chain_races.h"

#include "pulsepack/error.h"

namespace pulsepack {

void retry_on_newer_chain(ChainView& view, const std::function<ChainView()>& load,
                          const std::function<void()>& work) {
  constexpr int kMostRetries = 8;
  for (int retries = 0;; ++retries) {
    try {
      work();
      return;
    } catch (const Error& error) {
      const bool may_be_race = error.error_class() == ErrorClass::conflict || may_be_pruned(error);
      if (!may_be_race || retries == kMostRetries) throw;
      ChainView newer = load();
      if (newer.hash() == view.hash()) throw;
      view = std::move(newer);
    }
  }
}

}  // namespace pulsepack

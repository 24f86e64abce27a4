#include "chain/stored_chain.h"

#include <algorithm>

#include "format/limits.h"
#include "pulsepack/error.h"

namespace pulsepack {

StoredChain StoredChain::load(Store& store, const std::optional<PublicKey>& trust) {
  StoredChain stored{store.get(kChainKey, limits::kChainSize, std::nullopt)};
  try {
    if (!stored.is_absent()) stored.view.emplace(store, stored.object, trust);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::corrupt) throw;
  }
  return stored;
}

bool StoredChain::replace_with(Store& store, ByteView bytes) const {
  const auto has_landed = [&] {
    return std::ranges::equal(store.get(kChainKey, limits::kChainSize, std::nullopt).bytes, bytes);
  };
  try {
    if (store.compare_and_swap(kChainKey, bytes, is_absent() ? std::nullopt : std::optional(object.version)))
      return true;
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::unavailable || !has_landed()) throw;
    return true;
  }
  return has_landed();
}

}  // namespace pulsepack

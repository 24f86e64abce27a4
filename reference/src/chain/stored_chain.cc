#include "chain/stored_chain.h"

#include <algorithm>

#include "format/limits.h"
#include "pulsepack/error.h"

namespace pulsepack {

StoredChain StoredChain::load(const Repository& repository, const std::optional<PublicKey>& trust) {
  StoredChain stored{repository.get_chain()};
  try {
    if (!stored.is_absent()) stored.view.emplace(repository, stored.object, trust);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::corrupt) throw;
  }
  return stored;
}

bool StoredChain::replace_with(const Repository& repository, ByteView bytes) const {
  const auto has_landed = [&] { return std::ranges::equal(repository.get_chain().bytes, bytes); };
  try {
    if (repository.swap_chain(bytes, is_absent() ? std::nullopt : std::optional(object.version))) return true;
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::unavailable || !has_landed()) throw;
    return true;
  }
  return has_landed();
}

}  // namespace pulsepack

#include "pulsepack/rotate_key.h"

#include "base/fail.h"
#include "chain/chain_writer.h"
#include "pulsepack/advice.h"

namespace pulsepack {

Rotated rotate_key(Store& store, const WriterOptions& writer, const SigningKey& new_key,
                   const Runtime& runtime) {
  const Repository repository(store, runtime);
  const PublicKey next = new_key.public_key();
  if (!writer.key) fail(ErrorClass::usage, {Advice::give_key}, "rotating needs the current key");
  const PublicKey current = writer.key->public_key();
  if (current == next) fail(ErrorClass::usage, {Advice::make_key}, "the new key is the same as the old one");
  const RunIdentity before = ChainView::load(repository, writer.trust).identity();
  if (before.current_key() == next && before.has_key(current)) return {before.keys.back().generation, true};

  Rotated rotated;
  ChainWriter(repository, writer, runtime).commit([&](const ChainView*, ChainEdit& edit) {
    if (edit.identity.has_key(next)) {
      fail(ErrorClass::usage, {Advice::make_key}, "the key {} was rotated out of this run", next.hex());
    }
    rotated.generation = edit.chain.generation;
    edit.identity.rotate(*writer.key, next, rotated.generation);
    edit.signer = new_key;
  });
  return rotated;
}

}  // namespace pulsepack

#include "pulsepack/rotate_key.h"

#include "base/fail.h"
#include "chain/chain_writer.h"

namespace pulsepack {

Rotated rotate_key(Store& store, const WriterOptions& writer, const SigningKey& new_key,
                   const Runtime& runtime) {
  const PublicKey next = new_key.public_key();
  if (!writer.key) fail(ErrorClass::usage, "rotating needs the current key; pass it with --key");
  const PublicKey current = writer.key->public_key();
  if (current == next)
    fail(ErrorClass::usage, "the new key is the same as the old one; make another with `pulsepack keygen`");
  const RunIdentity before = ChainView::load(store, writer.trust).identity();
  if (before.current_key() == next && before.has_key(current)) return {before.keys.back().generation, true};

  ChainWriter chain_writer(store, writer, runtime);
  const ChainView view = chain_writer.load();
  Transaction transaction(store, view.chain().generation, runtime);
  Rotated rotated;
  chain_writer.commit(view, transaction, [&](const ChainView*, ChainEdit& edit) {
    if (edit.identity.has_key(next)) {
      fail(ErrorClass::usage, "the key {} was rotated out of this run; make another with `pulsepack keygen`",
           next.hex());
    }
    rotated.generation = edit.chain.generation;
    edit.identity.rotate(*writer.key, next, rotated.generation);
    edit.signer = new_key;
  });
  return rotated;
}

}  // namespace pulsepack

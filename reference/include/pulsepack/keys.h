// Ed25519 keys, kept in PEM files.
#pragma once

#include <filesystem>
#include <memory>

#include "pulsepack/types.h"

namespace pulsepack {

// Copies share one immutable key, and may sign from many threads.
class SigningKey {
 public:
  PULSEPACK_API static SigningKey generate();
  // The key of a 32-byte RFC 8032 seed.
  PULSEPACK_API static SigningKey from_seed(ByteView seed);
  PULSEPACK_API static SigningKey load(const std::filesystem::path& file);

  // Writes NAME.key (mode 0600) and NAME.pub, and refuses to replace either.
  PULSEPACK_API void save(const std::filesystem::path& name) const;

  PULSEPACK_API PublicKey public_key() const;
  PULSEPACK_API Signature sign(ByteView message) const;

 private:
  struct Secret;
  PULSEPACK_API explicit SigningKey(std::shared_ptr<const Secret> secret);
  std::shared_ptr<const Secret> secret_;
};

PULSEPACK_API PublicKey load_public_key(const std::filesystem::path& file);

// Applies the acceptance rule of spec/signatures.md.
PULSEPACK_API bool is_valid_signature(const PublicKey& key, ByteView message, const Signature& signature);

}  // namespace pulsepack

// Ed25519 keys in PEM files. No message from here holds any part of a key.
#pragma once

#include <openssl/evp.h>

#include <memory>

#include "base/file.h"

namespace pulsepack {

using OpenSslKey = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

enum class KeyPart { secret, public_part };

// Throws `usage` unless the file holds that part of an Ed25519 key, unencrypted.
OpenSslKey read_key_file(const fs::path& file, KeyPart part);

// Writes both NAME.key and NAME.pub, or neither.
void write_key_files(const fs::path& name, const EVP_PKEY& key);

}  // namespace pulsepack

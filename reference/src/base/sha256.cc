#include "base/sha256.h"

#include <openssl/evp.h>

#include <stdexcept>

namespace pulsepack {
namespace {

void expect_hashed(int result) {
  if (result != 1) throw std::runtime_error("OpenSSL could not compute SHA-256");
}

// Fetched once: EVP_sha256() would look the algorithm up, under a lock, for each message.
const EVP_MD* sha256_algorithm() {
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  return algorithm;
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!context_) throw std::bad_alloc();
  expect_hashed(EVP_DigestInit_ex(context_.get(), sha256_algorithm(), nullptr));
}

Sha256& Sha256::update(ByteView bytes) {
  expect_hashed(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
  return *this;
}

Digest Sha256::finish() {
  Digest digest;
  expect_hashed(EVP_DigestFinal_ex(context_.get(), digest.bytes.data(), nullptr));
  expect_hashed(EVP_DigestInit_ex(context_.get(), sha256_algorithm(), nullptr));
  return digest;
}

Digest sha256(ByteView bytes) { return Sha256().update(bytes).finish(); }

}  // namespace pulsepack

#include "pulsepack/keys.h"

#include <openssl/err.h>

#include <algorithm>

#include "base/fail.h"
#include "base/key_file.h"
#include "base/runtime.h"
#include "base/text.h"

namespace pulsepack {
namespace {

// A point or a scalar, as RFC 8032 encodes it: little-endian.
using CurveBytes = std::array<std::uint8_t, 32>;

void expect_ed25519(bool succeeded) {
  if (!succeeded) throw std::runtime_error("OpenSSL could not carry out Ed25519");
}

auto new_signature_context() {
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context) throw std::bad_alloc();
  return context;
}

PublicKey public_part_of(const OpenSslKey& key) {
  PublicKey public_key;
  std::size_t size = public_key.bytes.size();
  expect_ed25519(EVP_PKEY_get_raw_public_key(key.get(), public_key.bytes.data(), &size) == 1);
  return public_key;
}

// In big-endian hex, the order of the texts is the order of the numbers.
std::string curve_number(ByteView encoded, std::uint8_t top_byte_mask) {
  CurveBytes number{};
  std::ranges::reverse_copy(encoded, number.begin());
  number[0] &= top_byte_mask;
  return to_hex(number);
}

// OpenSSL lets a y past the field's prime, and points of small order, through. The other encodings that are
// not canonical, a sign bit on x = 0, are of small order too.
bool is_sound_point(ByteView encoded) {
  constexpr std::string_view kPrime = "7fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffed";
  constexpr std::array<std::string_view, 5> kSmallOrderYs = {
      "0000000000000000000000000000000000000000000000000000000000000001",  // order 1
      "7fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffec",  // order 2
      "0000000000000000000000000000000000000000000000000000000000000000",  // order 4
      "05fc536d880238b13933c6d305acdfd5f098eff289f4c345b027b2c28f95e826",  // order 8
      "7a03ac9277fdc74ec6cc392cfa53202a0f67100d760b3cba4fd84d3d706a17c7",  // order 8
  };
  const std::string y = curve_number(encoded, 0x7F);
  return y < kPrime && std::ranges::find(kSmallOrderYs, y) == kSmallOrderYs.end();
}

bool is_reduced_scalar(ByteView encoded) {
  return curve_number(encoded, 0xFF) < "1000000000000000000000000000000014def9dea2f79cd65812631a5cf5d3ed";
}

}  // namespace

struct SigningKey::Secret {
  OpenSslKey key;
};

SigningKey::SigningKey(std::shared_ptr<const Secret> secret) : secret_(std::move(secret)) {}

SigningKey SigningKey::generate() {
  CurveBytes seed{};
  fill_random({}, seed);
  SigningKey key = from_seed(seed);
  OPENSSL_cleanse(seed.data(), seed.size());
  return key;
}

SigningKey SigningKey::from_seed(ByteView seed) {
  if (seed.size() != sizeof(CurveBytes)) fail(ErrorClass::usage, "a seed has 32 bytes, not {}", seed.size());
  OpenSslKey key(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, seed.data(), seed.size()),
                 EVP_PKEY_free);
  expect_ed25519(key != nullptr);
  return SigningKey(std::make_shared<const Secret>(Secret{std::move(key)}));
}

SigningKey SigningKey::load(const fs::path& file) {
  return SigningKey(std::make_shared<const Secret>(Secret{read_key_file(file, KeyPart::secret)}));
}

void SigningKey::save(const fs::path& name) const { write_key_files(name, *secret_->key); }

PublicKey SigningKey::public_key() const { return public_part_of(secret_->key); }

Signature SigningKey::sign(ByteView message) const {
  const auto context = new_signature_context();
  Signature signature;
  std::size_t size = signature.bytes.size();
  expect_ed25519(
      EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, secret_->key.get()) == 1 &&
      EVP_DigestSign(context.get(), signature.bytes.data(), &size, message.data(), message.size()) == 1);
  return signature;
}

PublicKey load_public_key(const fs::path& file) {
  const PublicKey key = public_part_of(read_key_file(file, KeyPart::public_part));
  if (!is_sound_point(key.bytes)) {
    fail(ErrorClass::usage,
         "{} is a key under which no signature is valid; ask the publisher for their .pub file",
         quote(file.string()));
  }
  return key;
}

bool is_valid_signature(const PublicKey& key, ByteView message, const Signature& signature) {
  const ByteView parts = signature.bytes;
  if (!is_sound_point(key.bytes) || !is_sound_point(parts.first(32)) || !is_reduced_scalar(parts.last(32))) {
    return false;
  }
  const OpenSslKey loaded(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, key.bytes.data(), key.bytes.size()),
      EVP_PKEY_free);
  const auto context = new_signature_context();
  expect_ed25519(loaded && EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, loaded.get()) == 1);
  const bool valid =
      EVP_DigestVerify(context.get(), parts.data(), parts.size(), message.data(), message.size()) == 1;
  ERR_clear_error();  // libcurl reads the same queue on this thread
  return valid;
}

}  // namespace pulsepack

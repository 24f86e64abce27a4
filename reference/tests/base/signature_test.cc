#include <openssl/bn.h>
#include <openssl/sha.h>

#include "base/key_file.h"
#include "pulsepack/keys.h"
#include "support/helpers.h"

namespace pulsepack::test {
namespace {

using Point = PublicKey;
using Number = std::unique_ptr<BIGNUM, decltype(&BN_free)>;

// From the hex of the first byte, of each of the 30 in the middle, and of the last.
Point point_of(const std::string& first, const std::string& middle, const std::string& last) {
  std::string hex = first;
  for (int i = 0; i < 30; ++i) hex += middle;
  return Point::from_hex(hex + last).value();
}

Point base_point() { return point_of("58", "66", "66"); }

Number number_from(ByteView little_endian) {
  return {BN_lebin2bn(little_endian.data(), static_cast<int>(little_endian.size()), nullptr), BN_free};
}

Number group_order() {
  return number_from(
      Digest::from_hex("edd3f55c1a631258d69cf7a2def9de1400000000000000000000000000000010")->bytes);
}

// The hash k of RFC 8032, reduced.
Number challenge(const Point& r, const PublicKey& key, ByteView message) {
  Bytes input(r.bytes.begin(), r.bytes.end());
  append(input, key.bytes);
  append(input, message);
  std::array<std::uint8_t, 64> hash{};
  SHA512(input.data(), input.size(), hash.data());
  Number k = number_from(hash);
  const std::unique_ptr<BN_CTX, decltype(&BN_CTX_free)> context(BN_CTX_new(), BN_CTX_free);
  BN_nnmod(k.get(), k.get(), group_order().get(), context.get());
  return k;
}

Signature signature_of(const Point& r, const Number& s) {
  Signature signature;
  std::memcpy(signature.bytes.data(), r.bytes.data(), 32);
  BN_bn2lebinpad(s.get(), &signature.bytes[32], 32);
  return signature;
}

bool openssl_accepts(const PublicKey& key, ByteView message, const Signature& signature) {
  const OpenSslKey loaded(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, key.bytes.data(), 32),
                          EVP_PKEY_free);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  return EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, loaded.get()) == 1 &&
         EVP_DigestVerify(context.get(), signature.bytes.data(), 64, message.data(), message.size()) == 1;
}

TEST(Signatures, MatchTheFirstVectorOfRfc8032) {
  const auto seed = Digest::from_hex("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60");
  const SigningKey key = SigningKey::from_seed(seed->bytes);
  EXPECT_EQ(key.public_key().hex(), "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a");
  EXPECT_EQ(key.sign({}).hex(),
            "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e06522490155"
            "5fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b");
  EXPECT_TRUE(is_valid_signature(key.public_key(), {}, key.sign({})));
  EXPECT_ERROR(usage, "32 bytes", SigningKey::from_seed(Bytes(31)));
}

TEST(Signatures, FailAfterAnyChange) {
  const SigningKey key = SigningKey::from_seed(random_bytes(32, 1));
  const Bytes message = random_bytes(100, 2);
  const Signature signature = key.sign(message);
  EXPECT_TRUE(is_valid_signature(key.public_key(), message, signature));
  EXPECT_FALSE(is_valid_signature(key.public_key(), random_bytes(100, 3), signature));
  EXPECT_FALSE(is_valid_signature(base_point(), message, signature));
  for (std::size_t i = 0; i < signature.bytes.size(); ++i) {
    Signature flipped = signature;
    flipped.bytes[i] ^= 1 << (i % 8);
    EXPECT_FALSE(is_valid_signature(key.public_key(), message, flipped)) << i;
  }
  Signature unreduced = signature;
  const Number s = number_from(ByteView(signature.bytes).last(32));
  BN_add(s.get(), s.get(), group_order().get());
  BN_bn2lebinpad(s.get(), &unreduced.bytes[32], 32);
  EXPECT_FALSE(is_valid_signature(key.public_key(), message, unreduced));
}

// Under such a key, R = B and S = 1 satisfy the equation for each message whose k is a multiple of 8.
TEST(Signatures, RefuseKeysOfSmallOrderInEveryEncoding) {
  const Signature signature = signature_of(base_point(), number_from(Bytes{1}));
  for (PublicKey key :
       {point_of("01", "00", "00"), point_of("00", "00", "00"), point_of("ec", "ff", "7f"),
        point_of("ed", "ff", "7f"), point_of("ee", "ff", "7f"),
        *Point::from_hex("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05"),
        *Point::from_hex("c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a")}) {
    for (const int sign : {0x00, 0x80}) {
      key.bytes[31] |= sign;
      Bytes message = {0};
      while (BN_mod_word(challenge(base_point(), key, message).get(), 8) != 0) message.push_back(0);
      EXPECT_TRUE(openssl_accepts(key, message, signature)) << key.hex();
      EXPECT_FALSE(is_valid_signature(key, message, signature)) << key.hex();
    }
  }
}

// Under the key B, the neutral point as R and S = k satisfy the equation.
TEST(Signatures, RefuseAnROfSmallOrder) {
  const Point neutral = point_of("01", "00", "00");
  const Signature signature = signature_of(neutral, challenge(neutral, base_point(), bytes_of("m")));
  EXPECT_TRUE(openssl_accepts(base_point(), bytes_of("m"), signature));
  EXPECT_FALSE(is_valid_signature(base_point(), bytes_of("m"), signature));
}

// The key is B plus the point of order 2. With the cofactor, R = B and S = k + 1 would pass for every k.
TEST(Signatures, UseTheEquationWithoutTheCofactor) {
  const PublicKey key = point_of("95", "99", "99");
  for (Bytes message = {0}; message[0] < 16; ++message[0]) {
    const Number s = challenge(base_point(), key, message);
    const bool k_is_even = BN_is_odd(s.get()) == 0;
    BN_add_word(s.get(), 1);
    EXPECT_EQ(is_valid_signature(key, message, signature_of(base_point(), s)), k_is_even);
  }
}

}  // namespace
}  // namespace pulsepack::test

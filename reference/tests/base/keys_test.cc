#include "pulsepack/keys.h"

#include <openssl/pem.h>

#include "base/key_file.h"
#include "support/helpers.h"

namespace pulsepack::test {
namespace {

class KeyFiles : public testing::Test {
 protected:
  KeyFiles() { key_.save(dir_ / "run.v1"); }

  std::string text_in(const std::string& name) const {
    return std::string(text_of(read_file(dir_ / name, kMiB)));
  }
  fs::path file_with(std::string_view text) const {
    write_text(dir_ / "other", text);
    return dir_ / "other";
  }
  fs::path file_from(const std::function<int(BIO*)>& write) const {
    const std::unique_ptr<BIO, decltype(&BIO_free)> out(BIO_new_file((dir_ / "other").c_str(), "w"),
                                                        BIO_free);
    EXPECT_EQ(write(out.get()), 1);
    return dir_ / "other";
  }

  const TempDir dir_;
  const SigningKey key_ = SigningKey::generate();
};

TEST_F(KeyFiles, RoundTripAndKeepTheSecretPrivate) {
  EXPECT_EQ(SigningKey::load(dir_ / "run.v1.key").sign(bytes_of("x")), key_.sign(bytes_of("x")));
  EXPECT_EQ(load_public_key(dir_ / "run.v1.pub"), key_.public_key());
  EXPECT_EQ(fs::status(dir_ / "run.v1.key").permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(read_tree(dir_.path()).size(), 2);
  EXPECT_NE(SigningKey::generate().public_key(), key_.public_key());
}

TEST_F(KeyFiles, SavingReplacesNothingAndLeavesNoHalf) {
  write_text(dir_ / "half.pub", "mine");
  const Tree before = read_tree(dir_.path());
  EXPECT_ERROR(usage, "run.v1.key' exists", SigningKey::generate().save(dir_ / "run.v1"));
  EXPECT_ERROR(usage, "half.pub' exists", key_.save(dir_ / "half"));
  EXPECT_ERROR(usage, "no name", key_.save(dir_ / ""));
  EXPECT_ERROR(io, "absent", key_.save(dir_ / "absent/name"));
  EXPECT_EQ(read_tree(dir_.path()), before);
}

TEST_F(KeyFiles, LoadAsEditorsSaveThem) {
  for (const std::string start : {"", "\xEF\xBB\xBF", "\n\n  ", "\xEF\xBB\xBF# trainer\r\n"}) {
    for (const std::string line_end : {"\r\n", "\r", " \n\t", "\n\n"}) {
      const auto resaved = [&](const std::string& name) {
        std::string text = start;
        for (const char c : text_in(name)) text += c == '\n' ? line_end : std::string(1, c);
        return file_with(text);
      };
      EXPECT_EQ(SigningKey::load(resaved("run.v1.key")).public_key(), key_.public_key());
      EXPECT_EQ(load_public_key(resaved("run.v1.pub")), key_.public_key());
    }
  }
  const std::string text = text_in("run.v1.pub");
  EXPECT_EQ(load_public_key(file_with(text.substr(0, text.size() - 1))), key_.public_key());
}

TEST_F(KeyFiles, TheWrongKindOfKeyIsNamed) {
  EXPECT_ERROR(usage, "give the .pub file", load_public_key(dir_ / "run.v1.key"));
  EXPECT_ERROR(usage, "give the .key file", SigningKey::load(dir_ / "run.v1.pub"));
  EXPECT_ERROR(usage, "OpenSSH", load_public_key(file_with("ssh-ed25519 AAAA trainer\n")));
  EXPECT_ERROR(usage, "OpenSSH", SigningKey::load(file_with("-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n")));
  EXPECT_ERROR(usage, "not a key", SigningKey::load(file_with("")));
  EXPECT_ERROR(io, "absent", SigningKey::load(dir_ / "absent"));

  const OpenSslKey rsa(EVP_PKEY_Q_keygen(nullptr, nullptr, "RSA", std::size_t{1024}), EVP_PKEY_free);
  const auto rsa_secret = [&](BIO* out) {
    return PEM_write_bio_PrivateKey_traditional(out, rsa.get(), nullptr, nullptr, 0, nullptr, nullptr);
  };
  const auto rsa_public = [&](BIO* out) { return PEM_write_bio_PUBKEY(out, rsa.get()); };
  EXPECT_ERROR(usage, "type RSA", SigningKey::load(file_from(rsa_secret)));
  EXPECT_ERROR(usage, "type RSA", load_public_key(file_from(rsa_public)));

  const OpenSslKey ours = read_key_file(dir_ / "run.v1.key", KeyPart::secret);
  const auto encrypted = [&](BIO* out) {
    return PEM_write_bio_PKCS8PrivateKey(out, ours.get(), EVP_aes_128_cbc(), "password", 8, nullptr, nullptr);
  };
  EXPECT_ERROR(usage, "encrypted", SigningKey::load(file_from(encrypted)));

  const OpenSslKey weak(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, Bytes(32).data(), 32),
                        EVP_PKEY_free);
  const auto weak_public = [&](BIO* out) { return PEM_write_bio_PUBKEY(out, weak.get()); };
  EXPECT_ERROR(usage, "no signature is valid", load_public_key(file_from(weak_public)));
}

TEST_F(KeyFiles, ErrorsHoldNoPartOfTheKey) {
  const std::string text = text_in("run.v1.key");
  const std::string secret = text.substr(text.find('\n') + 25, 12);
  const std::vector<std::function<void()>> mistakes = {
      [&] { load_public_key(dir_ / "run.v1.key"); },
      [&] { SigningKey::load(file_with(text.substr(0, 80))); },
      [&] { SigningKey::load(text); },
  };
  for (const auto& mistake : mistakes) {
    EXPECT_TRUE(throws(ErrorClass::usage, "", mistake));
    EXPECT_FALSE(throws(ErrorClass::usage, secret, mistake));
  }
}

}  // namespace
}  // namespace pulsepack::test

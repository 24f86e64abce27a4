#include "base/key_file.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

using OpenSslBuffer = std::unique_ptr<BIO, decltype(&BIO_free)>;

// It is wiped when it is freed.
OpenSslBuffer secret_buffer() {
  OpenSslBuffer buffer(BIO_new(BIO_s_secmem()), BIO_free);
  if (!buffer) throw std::bad_alloc();
  return buffer;
}

// Drops what editors and web forms add: a BOM, carriage returns, indentation and blank lines.
OpenSslBuffer tidy_pem(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  OpenSslBuffer buffer = secret_buffer();
  for (std::size_t start = 0; (start = text.find_first_not_of(" \t\r\n", start)) != std::string::npos;) {
    const std::string_view line = text.substr(start, text.find_first_of("\r\n", start) - start);
    BIO_write(buffer.get(), line.data(), static_cast<int>(line.find_last_not_of(" \t") + 1));
    BIO_puts(buffer.get(), "\n");
    start += line.size();
  }
  return buffer;
}

bool is_ssh_key(std::string_view text) {
  const auto holds = [&](std::string_view label) { return text.find(label) != std::string::npos; };
  return holds("BEGIN OPENSSH ") || holds("BEGIN SSH2 ") || holds("ssh-ed25519 ") || holds("ssh-rsa ");
}

// What is wrong, as far as the labels tell. Empty if nothing is.
std::string_view fault_in_labels(std::string_view text, KeyPart part) {
  const auto holds = [&](std::string_view label) { return text.find(label) != std::string::npos; };
  const bool is_secret = holds("PRIVATE KEY-----");
  if (part == KeyPart::public_part) {
    return is_secret ? "is a private key, but a public one is needed here; give the .pub file" : "";
  }
  if (holds("BEGIN ENCRYPTED ") || holds("4,ENCRYPTED")) {
    return "is an encrypted key; decrypt it with `openssl pkey -in FILE -out NAME.key`";
  }
  return !is_secret && holds("PUBLIC KEY-----")
             ? "is a public key, but a private one is needed here; give the .key file"
             : "";
}

int give_no_passphrase(char* /*out*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

// The file appears whole or not at all, and never in place of another.
void write_new_key_file(const fs::path& path, BIO& contents, unsigned mode) {
  char* data = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(&contents, &data));
  const File file = File::create(temporary_sibling(path), mode);
  try {
    file.write_at(0, bytes_of({data, size}));
    file.sync();
    if (::link(file.path().c_str(), path.c_str()) != 0) {
      if (errno == EEXIST || status_of(path)) {
        fail(ErrorClass::usage, "{} exists already; choose another name", quote(path.string()));
      }
      rename_path(file.path(), path);  // for file systems without hard links
    }
  } catch (...) {
    discard(file.path());
    throw;
  }
  discard(file.path());
}

}  // namespace

OpenSslKey read_key_file(const fs::path& file, KeyPart part) {
  constexpr std::uint64_t kLargestKeyFile = 64 * kKiB;
  if (file.string().find("-----BEGIN") != std::string::npos) {
    fail(ErrorClass::usage,
         "a key's text was given in place of a file name; save it to a file and name that");
  }
  Bytes bytes = read_file(file, kLargestKeyFile);
  const bool is_ssh = is_ssh_key(text_of(bytes));
  const std::string_view fault = fault_in_labels(text_of(bytes), part);
  const OpenSslBuffer pem = tidy_pem(text_of(bytes));
  OPENSSL_cleanse(bytes.data(), bytes.size());
  const std::string name = quote(file.string());
  if (is_ssh)
    fail(ErrorClass::usage, {Advice::make_key}, "{} is an OpenSSH key, and a PEM pair is needed", name);
  if (!fault.empty()) fail(ErrorClass::usage, "{} {}", name, fault);

  const auto read = part == KeyPart::secret ? PEM_read_bio_PrivateKey : PEM_read_bio_PUBKEY;
  OpenSslKey key(read(pem.get(), nullptr, give_no_passphrase, nullptr), EVP_PKEY_free);
  ERR_clear_error();
  if (!key) {
    fail(ErrorClass::usage, {Advice::make_key}, "{} is damaged, or not a key in PEM text", name);
  }
  if (EVP_PKEY_is_a(key.get(), "ED25519") != 1) {
    const char* type = EVP_PKEY_get0_type_name(key.get());
    fail(ErrorClass::usage, {Advice::make_key}, "{} is a key of type {}, not Ed25519", name,
         type != nullptr ? type : "unknown");
  }
  return key;
}

void write_key_files(const fs::path& name, const EVP_PKEY& key) {
  if (!name.has_filename()) fail(ErrorClass::usage, "{} is no name for a pair of keys", quote(name.string()));
  const OpenSslBuffer secret_pem = secret_buffer();
  const OpenSslBuffer public_pem = secret_buffer();
  if (PEM_write_bio_PrivateKey(secret_pem.get(), &key, nullptr, nullptr, 0, nullptr, nullptr) != 1 ||
      PEM_write_bio_PUBKEY(public_pem.get(), &key) != 1) {
    throw std::runtime_error("OpenSSL could not encode a key");
  }
  const fs::path secret_path = name.string() + ".key";
  write_new_key_file(secret_path, *secret_pem, 0600);
  try {
    write_new_key_file(name.string() + ".pub", *public_pem, 0666);
  } catch (...) {
    discard(secret_path);
    throw;
  }
  sync_directory(directory_of(name));
}

}  // namespace pulsepack

#include "format/envelope.h"

#include <algorithm>

#include "base/fail.h"
#include "base/sha256.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

static_assert(sizeof(KeyGrant) == 104);
constexpr std::size_t kEnvelopePrefixSize = kHeaderSize + sizeof(RunId) + 8;

Bytes labelled(std::string_view label) {
  Bytes message(label.begin(), label.end());
  message.push_back(0);
  return message;
}

Bytes grant_message(const RunId& run, const KeyGrant& grant) {
  Bytes message = labelled("pulsepack 1 key grant");
  append(message, run.bytes);
  append(message, grant.key.bytes);
  append_le(message, grant.generation);
  return message;
}

void check_grants(const RunIdentity& identity) {
  for (std::size_t i = 1; i < identity.keys.size(); ++i) {
    const KeyGrant& grant = identity.keys[i];
    const KeyGrant& before = identity.keys[i - 1];
    if (!is_valid_signature(before.key, grant_message(identity.run, grant), grant.signature)) {
      fail(ErrorClass::untrusted, "the key {} was not signed by the key before it", grant.key.hex());
    }
    if (grant.generation <= before.generation) fail(ErrorClass::malformed, "its keys are out of order");
  }
  if (!identity.keys.empty() &&
      (identity.keys[0].generation != 0 || identity.keys[0].signature != Signature{})) {
    fail(ErrorClass::malformed, "its first key has a generation or a signature");
  }
}

void check_trust(const RunIdentity& identity, const PublicKey& trust) {
  if (identity.keys.empty())
    fail(ErrorClass::untrusted, "it is not signed, so it cannot be checked against the trusted key");
  if (!identity.has_key(trust)) {
    fail(ErrorClass::untrusted, "it is signed by the key {}, which the trusted key {} never handed over to",
         identity.keys.back().key.hex(), trust.hex());
  }
}

}  // namespace

std::optional<PublicKey> RunIdentity::current_key() const {
  return keys.empty() ? std::nullopt : std::optional(keys.back().key);
}

bool RunIdentity::has_key(const PublicKey& key) const {
  return std::ranges::find(keys, key, &KeyGrant::key) != keys.end();
}

void RunIdentity::rotate(const SigningKey& current, const PublicKey& next, std::uint64_t generation) {
  if (keys.size() == limits::kSigningKeys) {
    fail(ErrorClass::limit, "a run can have at most {} keys", limits::kSigningKeys);
  }
  KeyGrant grant{next, generation};
  grant.signature = current.sign(grant_message(run, grant));
  keys.push_back(grant);
}

Bytes signed_message(ObjectKind kind, const Digest& hash) {
  Bytes message = labelled(fmt::format("pulsepack 1 {}", name_of(kind)));
  append(message, hash.bytes);
  return message;
}

Bytes seal_envelope(ObjectKind kind, const RunIdentity& identity, ByteView body,
                    const std::optional<SigningKey>& key) {
  Bytes object = object_header(kind);
  append(object, identity.run.bytes);
  append_le(object, static_cast<std::uint32_t>(identity.keys.size()));
  append_le(object, static_cast<std::uint32_t>(body.size()));
  for (const KeyGrant& grant : identity.keys) append_le(object, grant);
  append(object, body);
  const Digest hash = sha256(object);
  if (key) append(object, key->sign(signed_message(kind, hash)).bytes);
  append(object, sha256(object).bytes);
  return object;
}

Envelope open_envelope(ObjectKind kind, ByteView object, const std::optional<PublicKey>& trust) {
  // The hash comes first, so that damage anywhere is reported as damage. Every format version ends with it.
  if (object.size() < kEnvelopePrefixSize + sizeof(Digest) ||
      sha256(object.first(object.size() - sizeof(Digest))) !=
          load_le<Digest>(object.last(sizeof(Digest)).data())) {
    fail(ErrorClass::corrupt,
         "it is damaged, cut short or not from pulsepack: it does not match its own hash");
  }
  ByteReader reader(body_of(object.first(object.size() - sizeof(Digest)), kind));
  Envelope envelope{.identity = {.run = reader.take_le<RunId>()}};
  const auto key_count = reader.take_le<std::uint32_t>();
  const auto body_size = reader.take_le<std::uint32_t>();
  if (key_count > limits::kSigningKeys)
    fail(ErrorClass::limit, "it lists more than {} keys", limits::kSigningKeys);
  for (std::uint32_t i = 0; i < key_count; ++i) envelope.identity.keys.push_back(reader.take_le<KeyGrant>());
  envelope.body = reader.take(body_size);
  if (reader.rest().size() != (key_count == 0 ? 0 : sizeof(Signature))) {
    fail(ErrorClass::malformed, "its size does not agree with its count of keys and the size of its body");
  }
  if (trust) check_trust(envelope.identity, *trust);
  check_grants(envelope.identity);
  if (key_count != 0) {
    const Digest hash = sha256({object.data(), reader.rest().data()});
    if (!is_valid_signature(envelope.identity.keys.back().key, signed_message(kind, hash),
                            reader.take_le<Signature>())) {
      fail(ErrorClass::untrusted, "its signature is wrong: it was changed after it was signed");
    }
  }
  return envelope;
}

}  // namespace pulsepack

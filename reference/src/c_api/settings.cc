#include "c_api/settings.h"

#include <algorithm>
#include <cstring>

#include "c_api/boundary.h"

struct pulsepack_canceller {
  std::stop_source source;
};

namespace pulsepack::c_api {
namespace {

constexpr std::uint32_t kKnownFlags = PULSEPACK_CAST_TO_BF16 | PULSEPACK_SINGLE_WRITER | PULSEPACK_PRUNE |
                                      PULSEPACK_PARTIAL | PULSEPACK_CHECKSUMS_ONLY | PULSEPACK_XXH3 |
                                      PULSEPACK_FAST;
constexpr std::size_t kMaxStructSize = 4096;

// An older caller's struct lacks fields, which are then zero. A newer one's has more, which must be zero.
template <typename Options>
Options read_options(const Options* given) {
  Options options{};
  if (given == nullptr) return options;
  const std::size_t size = given->struct_size;
  if (size == 0 || size % sizeof(std::size_t) != 0 || size > kMaxStructSize)
    fail(ErrorClass::usage, "`struct_size` is {}; set it to the sizeof of the options", size);
  const ByteView bytes(reinterpret_cast<const std::uint8_t*>(given), size);
  const std::size_t known = std::min(size, sizeof options);
  if (std::ranges::any_of(bytes.subspan(known), [](std::uint8_t byte) { return byte != 0; }))
    fail(ErrorClass::unsupported, "an option is set that pulsepack {} lacks; upgrade it", PULSEPACK_VERSION);
  std::memcpy(&options, given, known);
  return options;
}

}  // namespace

Settings::Settings(const pulsepack_options* options) : options_(read_options(options)) {
  if (has(~kKnownFlags))
    fail(ErrorClass::unsupported, "a flag is set that pulsepack {} lacks; upgrade it", PULSEPACK_VERSION);
}

Runtime Settings::runtime() const {
  Runtime runtime{.threads = options_.threads};
  if (options_.canceller != nullptr) runtime.stop = options_.canceller->source.get_token();
  if (options_.on_notice != nullptr) {
    runtime.on_notice = [tell = options_.on_notice, context = options_.context](const Notice& notice) {
      tell(context, notice.text.c_str());
    };
  }
  return runtime;
}

Arrangement Settings::arrangement() const {
  Arrangement arrangement{.cast_to_bf16 = has(PULSEPACK_CAST_TO_BF16)};
  if (options_.like != nullptr) arrangement.like = options_.like;
  return arrangement;
}

std::optional<SigningKey> Settings::key() const {
  if (options_.key_file == nullptr) return std::nullopt;
  return SigningKey::load(options_.key_file);
}

std::optional<PublicKey> Settings::trust() const {
  if (options_.trust_file == nullptr) return std::nullopt;
  return load_public_key(options_.trust_file);
}

EncodingOptions Settings::encoding() const {
  return {has(PULSEPACK_FAST) ? Encoding::fast : Encoding::automatic};
}

std::optional<DigestScheme> Settings::digest_scheme() const {
  return has(PULSEPACK_XXH3) ? std::optional(DigestScheme::xxh3) : std::nullopt;
}

PublisherOptions Settings::publisher() const {
  PublisherOptions options{.writer = {key(), trust(), has(PULSEPACK_SINGLE_WRITER)},
                           .encoding = encoding(),
                           .prune = has(PULSEPACK_PRUNE),
                           .digest = digest_scheme()};
  if (options_.anchor_every != 0) options.anchor_every = options_.anchor_every;
  return options;
}

FollowerOptions Settings::follower() const {
  return {.trust = trust(),
          .verification = has(PULSEPACK_CHECKSUMS_ONLY) ? Verification::checksum : Verification::digest,
          .partial = has(PULSEPACK_PARTIAL)};
}

std::shared_ptr<Store> Settings::open(const char* store) const {
  NetworkOptions network;
  if (options_.ca_bundle != nullptr) network.ca_bundle = options_.ca_bundle;
  if (options_.bearer_token != nullptr) network.bearer_token = options_.bearer_token;
  return open_store(required(store, "store"), network, runtime());
}

std::optional<Step> step_from(std::uint64_t number) {
  if (number == PULSEPACK_LATEST) return std::nullopt;
  return Step{number};
}

StepOptions step_options_from(std::uint64_t number, const pulsepack_step_options* options) {
  const pulsepack_step_options given = read_options(options);
  StepOptions step{.step = step_from(number), .rewind = given.rewind != 0};
  for (const char* const* pair = given.metadata; pair != nullptr && pair[0] != nullptr; pair += 2)
    step.metadata[pair[0]] = required(pair[1], "a value of metadata");
  return step;
}

}  // namespace pulsepack::c_api

using namespace pulsepack::c_api;

pulsepack_status pulsepack_canceller_new(pulsepack_canceller** canceller) {
  return hand_out(canceller, "canceller", [] { return new pulsepack_canceller; });
}

pulsepack_status pulsepack_cancel(pulsepack_canceller* canceller) {
  return guarded([&] { required(canceller, "canceller")->source.request_stop(); });
}

void pulsepack_canceller_free(pulsepack_canceller* canceller) { delete canceller; }

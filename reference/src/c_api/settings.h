// The option structs of the C ABI, as those of the C++ API.
#pragma once

#include "pulsepack/follower.h"
#include "pulsepack/publish.h"
#include "pulsepack/pulsepack.h"

namespace pulsepack::c_api {

// Borrows the caller's strings, so it lasts for one call. Key files are read only if they are asked for.
class Settings {
 public:
  explicit Settings(const pulsepack_options* options);

  Runtime runtime() const;
  Arrangement arrangement() const;
  std::optional<SigningKey> key() const;
  std::optional<PublicKey> trust() const;
  EncodingOptions encoding() const;
  std::optional<DigestScheme> digest_scheme() const;
  PublisherOptions publisher() const;
  FollowerOptions follower() const;
  std::shared_ptr<Store> open(const char* store) const;

 private:
  bool has(std::uint32_t flag) const { return (options_.flags & flag) != 0; }

  pulsepack_options options_;
};

std::optional<Step> step_from(std::uint64_t number);
StepOptions step_options_from(std::uint64_t number, const pulsepack_step_options* options);

}  // namespace pulsepack::c_api

// Plain SHA-256, from OpenSSL.
#pragma once

#include <memory>

#include "pulsepack/types.h"

struct evp_md_ctx_st;

namespace pulsepack {

class Sha256 {
 public:
  Sha256();
  Sha256& update(ByteView bytes);
  // Also makes the object ready for the next message.
  Digest finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

Digest sha256(ByteView bytes);

}  // namespace pulsepack

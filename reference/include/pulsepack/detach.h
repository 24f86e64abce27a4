// Making a fork stand alone.
#pragma once

#include "pulsepack/origin.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct DetachOptions {
  WriterOptions writer;
  EncodingOptions encoding;
  std::optional<std::filesystem::path> base;  // a local copy of the origin's weights
  std::optional<SigningKey> origin_key;       // for removing the pin; empty: the fork's own key
};

struct Detached {
  std::optional<Origin> origin;  // empty if the store stood alone already
  std::uint64_t size = 0;        // of the new anchors
  bool removed_pin = false;
};

// Stores what the run borrowed, and then lets the origin's store prune that step. After an interruption, call
// it again. A pin that cannot be removed is only a notice.
PULSEPACK_API Detached detach(Store& store, const DetachOptions& options = {}, const Runtime& runtime = {});

}  // namespace pulsepack

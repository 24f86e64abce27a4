// A save on disk, and what has become of it.
#pragma once

#include "format/digest.h"
#include "trainers/output_folder.h"

namespace pulsepack {

struct HashedSave {
  Layout layout;
  std::vector<ItemDigest> items;
};

struct TrackedSave {
  enum class State { pending, refused, passed_over, stored, removed };

  FoundSave found;
  fs::path listed_in;  // empty if the user gave its path
  // The user gave it by itself, or without a step, so it is published or refused, and never passed over.
  bool is_named = false;
  bool may_be_inserted = true;
  bool is_kept = false;  // `keep_sources` does not apply
  TrainerSave save;
  std::optional<Error> scan_fault;
  std::optional<HashedSave> hashed;

  State state = State::pending;
  std::optional<Error> refusal;
  std::chrono::milliseconds unchanged_for{0};
  std::chrono::milliseconds next_try_at{0};     // compared with `unchanged_for`
  std::chrono::milliseconds holds_back_for{0};  // how long later steps have waited for it to settle
  bool has_failed_removal = false;

  // These three are set once it is stored.
  Step step{};
  Digest manifest;
  bool in_doubt = false;

  bool is_checkpoint() const { return found.kind == FoundSave::Kind::checkpoint; }
  // Where its trainer saves.
  fs::path output_folder() const {
    if (found.name.step) return found.name.named_by.parent_path();
    return found.place.only.empty() ? normal_path(found.place.path).parent_path() : found.place.path;
  }
};

}  // namespace pulsepack

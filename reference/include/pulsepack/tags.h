// Names for steps. Tags are part of the signed chain, and pruning keeps a tagged step with all its files.
#pragma once

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct Tag {
  std::string name;
  Step step{};
  Digest manifest;
  bool abandoned = false;  // a rewind went back past the step
  // The chain has no record for the tag, so only `name` is set. Selecting such a tag throws `malformed`.
  bool is_dangling = false;
};

struct SetTag : Tag {
  std::optional<Tag> previous;  // the step that the name has left
};

// By name.
PULSEPACK_API std::vector<Tag> list_tags(Store& store, const std::optional<PublicKey>& trust = {});

// Sets or moves a tag. A name is a letter, and then up to 127 letters, digits, dots, hyphens and underscores.
PULSEPACK_API SetTag set_tag(Store& store, const std::string& name, const StepSelector& step,
                             const WriterOptions& writer = {}, const Runtime& runtime = {});

// Returns what the tag was. Throws `not_found` if there is none.
PULSEPACK_API Tag delete_tag(Store& store, const std::string& name, const WriterOptions& writer = {},
                             const Runtime& runtime = {});

// The number of a live step. It asks the store only for a tag or the head.
PULSEPACK_API Step step_number_of(Store& store, const StepSelector& step,
                                  const std::optional<PublicKey>& trust = {});

}  // namespace pulsepack

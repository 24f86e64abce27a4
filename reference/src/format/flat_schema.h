// Goes through a FlatBuffer by its schema, without the fields of the features that are not named (FEA-1).
// The generated verifiers cannot leave fields out. Only .cc files include it.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include "format/features.h"
#include "pulsepack/types.h"

namespace pulsepack {

struct FlatField {
  flatbuffers::ElementaryType base{};
  bool is_vector = false;
  const flatbuffers::TypeTable* type = nullptr;  // of a table, a struct or an enum
  flatbuffers::voffset_t slot = 0;               // in a table's vtable

  bool is_table() const { return base == flatbuffers::ET_SEQUENCE && type->st == flatbuffers::ST_TABLE; }
};

FlatField field_of(const flatbuffers::TypeTable& type, std::size_t id);

// False for a field of a feature that is not among `named`. Such a field is not verified, so never read it.
bool field_counts(const flatbuffers::TypeTable& table, const FlatField& field, const features::Names& named);

// Whether the fields that count can be read safely. `buffer` must be aligned to 8.
bool is_valid_flat(ByteView buffer, const flatbuffers::TypeTable& root, const features::Names& named);

}  // namespace pulsepack

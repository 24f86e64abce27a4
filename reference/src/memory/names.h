// Pairing the tensors that a caller holds with those of a checkpoint.
#pragma once

#include "format/layout.h"
#include "pulsepack/tensors.h"

namespace pulsepack {

// Throws `usage` or `limit` unless the names are distinct and each view agrees with itself.
void check_views(const TensorViews& views);

// Equal for tied weights.
using TieKey = std::tuple<const void*, std::string, std::vector<std::uint64_t>>;
TieKey tie_key(const TensorView& view);

// What a tensor is called in memory: its name, or PATH:NAME if several files have that.
std::string memory_name(const Layout& layout, std::size_t tensor);

struct NameMatch {
  std::vector<const TensorView*> views;  // for each tensor of the layout; null if there is none
  const TensorView* unplaced = nullptr;  // one that has no counterpart, and is not tied to a view that has
};

// A name may also match without its first part, since hub checkpoints often lack the model's prefix.
NameMatch match_names(const Layout& layout, const TensorViews& views);

// A view for each tensor of the layout, or with `partial` a default one where there is none.
// Throws `wrong_base` if names, dtypes or shapes differ. `whose` names the layout in messages.
TensorViews fit_views(const Layout& layout, const TensorViews& views, bool partial, std::string_view whose);

}  // namespace pulsepack

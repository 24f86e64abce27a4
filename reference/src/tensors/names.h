// Pairing the tensors that a caller holds with those of a checkpoint.
#pragma once

#include "format/layout.h"
#include "pulsepack/tensors.h"

namespace pulsepack {

// Throws `usage` or `limit` unless the names are distinct and each view's size fits its dtype and shape.
void check_views(const TensorViews& views);

// Equal for tied weights.
using TieKey = std::tuple<const void*, std::string, std::vector<std::uint64_t>>;
TieKey tie_key(const TensorView& view);

// What a tensor is called in memory: its name, or PATH:NAME if several files have that.
std::string memory_name(const Layout& layout, std::size_t tensor);

// "BF16 [4, 8]"
std::string describe_type(const std::string& dtype, const std::vector<std::uint64_t>& shape);

struct NameMatch {
  std::vector<const TensorView*> views;  // for each tensor of the layout; null if there is none
  // The views that the layout lacks, and that are not tied to one that it has.
  std::vector<const TensorView*> unplaced;
};

// Names match exactly, as memory_name() or as PATH:NAME. Only the Python package guesses at other spellings.
NameMatch match_names(const Layout& layout, const TensorViews& views);

struct AllowedGaps {
  bool partial = false;            // either side may have tensors that the other lacks
  std::set<std::string> left_out;  // tensors of the layout that need no view
};

// A view for each tensor of the layout, or a default one where `gaps` lets it be absent.
// Throws `wrong_base` if names, dtypes or shapes differ. `layout_name` is for messages.
TensorViews fit_views(const Layout& layout, const TensorViews& views, std::string_view layout_name,
                      const AllowedGaps& gaps = {});

}  // namespace pulsepack

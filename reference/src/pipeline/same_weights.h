// Comparing weights where the weights digest, which covers only safetensors files, does not see them all.
#pragma once

#include "format/digest.h"

namespace pulsepack {

// Whether the file may hold weights that are no tensors of the layout. Only a text file cannot.
bool may_hide_weights(const FileEntry& file);

// True only if both have weights, the same tensors, and the same bytes in each file that may hide more.
bool have_same_weights(const Layout& one, std::span<const ItemDigest> one_items, const Layout& other,
                       std::span<const ItemDigest> other_items);

}  // namespace pulsepack

// Turns the changes to a tensor's blocks into the flat form that inference engines take.
#pragma once

#include "pipeline/change_set.h"
#include "pulsepack/follower.h"

namespace pulsepack {

// The one rule for sparse or dense, as TensorPatch states it. The patch has `count` elements. It is sparse if
// this is true for each part `values` of its values.
bool may_be_sparse(const Item& item, std::string_view dtype, std::uint64_t count, ByteView values);

// Empty if the tensor does not change. A dense patch takes the other elements from `current`, and throws
// `wrong_base` if those have changed since the changes were recorded.
std::optional<TensorPatch> make_patch(const Layout& layout, std::size_t tensor, const ChangeSet& changes,
                                      BlockSource& current);

// A patch with only the name, dtype and shape. Throws `usage` if there is no such tensor.
TensorPatch empty_patch(const Layout& layout, std::size_t tensor);

TensorPatch make_dense_patch(const Layout& layout, std::size_t tensor, const ChangeSet& changes,
                             BlockSource& current);

}  // namespace pulsepack

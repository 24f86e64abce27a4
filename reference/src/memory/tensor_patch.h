// Turns the changes to a tensor's blocks into the flat form that inference engines take.
#pragma once

#include "checkpoint/block_source.h"
#include "memory/change_log.h"
#include "pulsepack/follower.h"

namespace pulsepack {

// Whether a patch of `count` elements, among them `values`, may be sparse.
bool may_be_sparse(const Item& item, std::string_view dtype, std::uint64_t count, ByteView values);

// Empty if the log has nothing for the tensor. A dense patch takes the other elements from `source`, and
// throws `wrong_base` unless the result has the tensor's `new_checksum`.
std::optional<TensorPatch> make_patch(const Layout& layout, std::size_t tensor, const ChangeLog& log,
                                      BlockSource& source, std::uint64_t new_checksum);

}  // namespace pulsepack

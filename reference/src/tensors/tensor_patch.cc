#include "tensors/tensor_patch.h"

#include "base/fail.h"
#include "kernels/elements.h"
#include "tensors/names.h"

namespace pulsepack {
namespace {

bool has_nan(ByteView values, std::string_view dtype, ElementFormat format) {
  const std::uint64_t sign = std::uint64_t{1} << (8 * format.width - 1);
  const std::uint64_t infinity = sign - (std::uint64_t{1} << format.exponent_shift);
  // These FP8 formats have no infinity. E4M3 uses its largest magnitude for NaN, and FNUZ uses minus zero.
  const std::uint64_t largest = dtype == "F8_E4M3" ? sign - 2 : infinity;
  const bool is_unsigned_zero = dtype.ends_with("FNUZ");
  return with_element_type(format.width, [=]<typename T>(T) {
    for (std::size_t i = 0; i < values.size() / sizeof(T); ++i) {
      const std::uint64_t bits = element_at<T>(values, i);
      if (is_unsigned_zero ? bits == sign : (bits & ~sign) > largest) return true;
    }
    return false;
  });
}

}  // namespace

bool may_be_sparse(const Item& item, std::string_view dtype, std::uint64_t count, ByteView values) {
  return item.format.exponent_bits != 0 && dtype != "C64" && is_worth_sparse(item, count) &&
         !has_nan(values, dtype, item.format);
}

TensorPatch empty_patch(const Layout& layout, std::size_t tensor) {
  if (tensor >= layout.tensors().size())
    fail(ErrorClass::usage, "the update has no tensor number {}", tensor);
  return {memory_name(layout, tensor), layout.tensors()[tensor].dtype, layout.tensors()[tensor].shape};
}

std::optional<TensorPatch> make_patch(const Layout& layout, std::size_t tensor, const ChangeSet& changes,
                                      BlockSource& current) {
  const Item& item = layout.items()[tensor];
  const std::uint64_t count = changes.changed_elements(tensor);
  if (count == 0) return std::nullopt;
  TensorPatch patch = empty_patch(layout, tensor);
  if (may_be_sparse(item, patch.dtype, count, {})) {
    patch.indices.resize(count);
    patch.values.resize(count * item.format.width);
    changes.read_sparse(tensor, patch.indices, patch.values);
    if (may_be_sparse(item, patch.dtype, count, patch.values)) return patch;
  }
  patch = {};
  return make_dense_patch(layout, tensor, changes, current);
}

TensorPatch make_dense_patch(const Layout& layout, std::size_t tensor, const ChangeSet& changes,
                             BlockSource& current) {
  TensorPatch patch = empty_patch(layout, tensor);
  patch.values.resize(layout.tensors()[tensor].size);
  changes.read_dense(tensor, current, patch.values);
  if (checksum_of_item(patch.values) != changes.new_checksum(tensor)) {
    fail(ErrorClass::wrong_base, "{} changed after the update was prepared; prepare it again",
         layout.describe(tensor));
  }
  return patch;
}

}  // namespace pulsepack

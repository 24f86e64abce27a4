#include "memory/tensor_patch.h"

#include "format/digest.h"
#include "kernels/checksum.h"
#include "kernels/elements.h"
#include "memory/names.h"

namespace pulsepack {
namespace {

bool has_nan(ByteView values, std::string_view dtype, ElementFormat format) {
  const std::uint64_t sign = std::uint64_t{1} << (8 * format.width - 1);
  const std::uint64_t infinity = sign - (std::uint64_t{1} << format.exponent_shift);
  // These kinds of FP8 have no infinity: one gives up its largest magnitude for NaN, the others minus zero.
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

// False as soon as it is clear that the patch has to be dense.
bool fill_sparse(TensorPatch& patch, const Item& item, const ChangeLog& log) {
  const unsigned width = item.format.width;
  ChangeLog::Buffer buffer;
  Scratch<std::uint8_t> scratch;
  for (std::uint64_t i = 0; i < item.block_count; ++i) {
    const BlockChange change = log.get(item.first_block + i, buffer);
    const std::uint64_t count = change.values.size() / width;
    if (!may_be_sparse(item, patch.dtype, patch.indices.size() + count, change.values)) return false;
    // The values follow their positions by way of a block.
    const MutableByteView block = scratch.take(std::min(kBlockSize, item.size));
    change.apply_to(block);
    const BlockChange sorted = ascending(change, block);
    for (std::uint64_t k = 0; k < count; ++k) {
      const std::uint64_t position = sorted.positions.empty() ? k : sorted.positions[k];
      patch.indices.push_back(static_cast<std::int64_t>(i * (kBlockSize / width) + position));
    }
    append(patch.values, sorted.values);
  }
  return true;
}

// Returns the checksum of the result.
std::uint64_t fill_dense(TensorPatch& patch, const Item& item, const ChangeLog& log, BlockSource& source) {
  patch.indices = std::vector<std::int64_t>();
  patch.values.resize(item.size);
  ChangeLog::Buffer buffer;
  std::vector<std::uint64_t> checksums;
  for (std::uint64_t i = 0; i < item.block_count; ++i) {
    const MutableByteView block =
        MutableByteView(patch.values)
            .subspan(i * kBlockSize, std::min(kBlockSize, item.size - i * kBlockSize));
    const BlockChange change = log.get(item.first_block + i, buffer);
    if (change.values.size() != block.size()) {
      const ByteView old = source.read(item.first_block + i, block);
      if (old.data() != block.data()) std::ranges::copy(old, block.begin());
    }
    change.apply_to(block);
    checksums.push_back(checksum(block));
  }
  return checksum_of_list(checksums);
}

}  // namespace

bool may_be_sparse(const Item& item, std::string_view dtype, std::uint64_t count, ByteView values) {
  const std::uint64_t index_size = item.size / item.format.width > INT32_MAX ? 8 : 4;
  return item.format.exponent_bits != 0 && dtype != "C64" &&
         count * (index_size + item.format.width) < item.size && !has_nan(values, dtype, item.format);
}

std::optional<TensorPatch> make_patch(const Layout& layout, std::size_t tensor, const ChangeLog& log,
                                      BlockSource& source, std::uint64_t new_checksum) {
  const Item& item = layout.items()[tensor];
  bool changed = false;
  for (std::uint64_t i = 0; i < item.block_count; ++i) changed = changed || log.has(item.first_block + i);
  if (!changed) return std::nullopt;
  TensorPatch patch{memory_name(layout, tensor), layout.tensors()[tensor].dtype,
                    layout.tensors()[tensor].shape};
  if (!fill_sparse(patch, item, log) && fill_dense(patch, item, log, source) != new_checksum) {
    fail(ErrorClass::wrong_base, "{} changed after the update was prepared; prepare it again",
         layout.describe(tensor));
  }
  return patch;
}

}  // namespace pulsepack

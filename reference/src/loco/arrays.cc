#include "loco/arrays.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/text.h"
#include "format/digest.h"

namespace pulsepack::loco {

Arrays::Arrays(std::string_view role, const Tensors& tensors) : role_(role) {
  std::vector<const Tensor*> sorted;
  for (const Tensor& tensor : tensors) sorted.push_back(&tensor);
  std::ranges::sort(sorted, {}, &Tensor::name);
  std::vector<TensorEntry> entries;
  std::uint64_t offset = 0;
  for (const Tensor* tensor : sorted) {
    entries.push_back({tensor->name, "F32", tensor->shape, 0, offset, tensor->values.size_bytes()});
    values_.push_back(tensor->values);
    offset += tensor->values.size_bytes();
  }
  try {
    layout_ =
        std::make_shared<Layout>(std::vector{FileEntry{"memory", FileKind::safetensors}}, std::move(entries));
  } catch (const Error& error) {
    const bool is_limit = error.error_class() == ErrorClass::limit;
    fail_because(is_limit ? error : error.with_class(ErrorClass::usage), {}, "in {}, {}", role, error.what());
  }
}

Arrays::Arrays(std::string_view role, const Tensors& tensors, const Arrays& theta) : Arrays(role, tensors) {
  const std::vector<TensorEntry>& ours = layout_->tensors();
  const std::vector<TensorEntry>& theirs = theta.layout_->tensors();
  const auto [our, their] = std::ranges::mismatch(ours, theirs);
  if (our != ours.end() || their != theirs.end()) {
    const bool ours_first = their == theirs.end() || (our != ours.end() && our->name < their->name);
    fail(ErrorClass::usage, "tensor {} must be in both theta and {}, with one shape",
         quote(ours_first ? our->name : their->name), role);
  }
  layout_ = theta.layout_;
}

std::span<float> Arrays::block(std::uint64_t index) const {
  const BlockPlace place = layout_->place_of(index);
  return values_[place.item].subspan(place.item_offset / sizeof(float), place.size / sizeof(float));
}

void Arrays::fill_with_zeros() const {
  for (const std::span<float> values : values_) std::ranges::fill(values, 0.0F);
}

std::string Arrays::describe(std::uint64_t block, std::size_t position) const {
  const BlockPlace place = layout_->place_of(block);
  return fmt::format("element {} of tensor {}", place.item_offset / sizeof(float) + position,
                     quote(layout_->tensors()[place.item].name));
}

Digest Arrays::digest(ThreadPool& pool) const {
  std::vector<Digest> hashes(block_count());
  pool.for_each(hashes.size(), [&](unsigned, std::uint64_t i) {
    hashes[i] = hash_block(DigestScheme::sha256, bytes_of_floats(block(i)));
  });
  return digest_from(hashes);
}

Digest Arrays::digest_from(std::span<const Digest> block_hashes) const {
  std::vector<ItemDigest> items;
  TreeHasher tree;
  for (const Item& item : layout_->items()) {
    for (const Digest& hash : block_hashes.subspan(item.first_block, item.block_count)) tree.add(hash);
    items.push_back({tree.finish()});
  }
  return {digests_of(DigestScheme::sha256, *layout_, items).weights.bytes};
}

void Arrays::check_apart(std::initializer_list<const Arrays*> written,
                         std::initializer_list<const Arrays*> read) {
  struct Extent {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    const Arrays* arrays = nullptr;
    std::size_t tensor = 0;
    bool is_written = false;

    std::string name() const {
      return fmt::format("{} of {}", quote(arrays->layout_->tensors()[tensor].name), arrays->role_);
    }
  };
  std::vector<Extent> extents;
  const auto add = [&](const Arrays* arrays, bool is_written) {
    for (std::size_t i = 0; i < arrays->values_.size(); ++i) {
      const std::span<float> values = arrays->values_[i];
      const auto start = reinterpret_cast<std::uintptr_t>(values.data());
      if (!values.empty()) extents.push_back({start, start + values.size_bytes(), arrays, i, is_written});
    }
  };
  for (const Arrays* arrays : written) add(arrays, true);
  for (const Arrays* arrays : read) add(arrays, false);
  std::ranges::sort(extents, {}, &Extent::start);
  Extent furthest;
  for (const Extent& extent : extents) {
    if (extent.start < furthest.end && (extent.is_written || furthest.is_written)) {
      fail(ErrorClass::usage,
           "tensor {} shares memory with tensor {}; list tied weights once, and copy the others",
           extent.name(), furthest.name());
    }
    if (extent.end > furthest.end) furthest = extent;
  }
}

std::optional<std::size_t> find_non_finite(std::span<const float> values) {
  const auto found = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  if (found == values.end()) return std::nullopt;
  return static_cast<std::size_t>(found - values.begin());
}

}  // namespace pulsepack::loco

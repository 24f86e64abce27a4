// The caller's tensors, cut into the blocks of spec/model.md.
#pragma once

#include "base/thread_pool.h"
#include "format/layout.h"
#include "pulsepack/loco.h"

namespace pulsepack::loco {

inline constexpr std::size_t kBlockElements = kBlockSize / sizeof(float);

// A view, whose copies share the caller's memory.
class Arrays {
 public:
  // `role` names the list in messages. Throws `usage` unless the tensors are valid and their names differ.
  Arrays(std::string_view role, const Tensors& tensors);
  // The same for a list that must have the names and shapes of `theta`.
  Arrays(std::string_view role, const Tensors& tensors, const Arrays& theta);

  std::uint64_t block_count() const { return layout_->block_count(); }
  std::span<float> block(std::uint64_t index) const;
  void fill_with_zeros() const;

  // For messages: "element 7 of tensor 'w'".
  std::string describe(std::uint64_t block, std::size_t position) const;

  // The weights digest.
  Digest digest(ThreadPool& pool) const;
  // The weights digest of tensors with these names and shapes, given the hashes of their blocks.
  Digest digest_from(std::span<const Digest> block_hashes) const;

  // Throws `usage` if a tensor that is written shares memory with any other.
  static void check_apart(std::initializer_list<const Arrays*> written,
                          std::initializer_list<const Arrays*> read);

 private:
  std::string_view role_;
  std::shared_ptr<const Layout> layout_;
  std::vector<std::span<float>> values_;  // in the order of the layout
};

inline ByteView bytes_of_floats(std::span<const float> values) {
  return {reinterpret_cast<const std::uint8_t*>(values.data()), values.size_bytes()};
}

// The position of the first NaN or infinity.
std::optional<std::size_t> find_non_finite(std::span<const float> values);

}  // namespace pulsepack::loco

#include "format/digest.h"

#include <algorithm>
#include <tuple>

#include "base/sha256.h"
#include "kernels/leaf_hash.h"

namespace pulsepack {
namespace {

// The last byte of each hashed message says what the message is.
enum class Label : std::uint8_t {
  leaf = 0,
  node = 1,
  tensor = 2,
  weights = 3,
  checkpoint = 4,
  xxh3_leaf = 5
};

// How each digest of the scheme `xxh3` starts. Nobody can find a SHA-256 that does.
constexpr std::array<std::uint8_t, 16> kXxh3Mark{'x', 'x', 'h', '3'};

ContentDigest marked(DigestScheme scheme, const Digest& hash) {
  ContentDigest digest{hash.bytes};
  if (scheme == DigestScheme::xxh3) {
    std::copy_n(hash.bytes.begin(), digest.bytes.size() - kXxh3Mark.size(),
                std::ranges::copy(kXxh3Mark, digest.bytes.begin()).out);
  }
  return digest;
}

class Message {
 public:
  Message& number(std::uint64_t value) { return raw({reinterpret_cast<const std::uint8_t*>(&value), 8}); }
  Message& text(std::string_view value) { return number(value.size()).raw(bytes_of(value)); }
  Message& digest(const Digest& value) { return raw(value.bytes); }
  Message& raw(ByteView bytes) {
    hash_.update(bytes);
    return *this;
  }
  Digest finish(Label label) { return hash_.update(std::array{static_cast<std::uint8_t>(label)}).finish(); }

 private:
  Sha256 hash_;
};

std::vector<Digest> hash_tensors(const Layout& layout, std::span<const ItemDigest> items) {
  std::vector<Digest> hashes;
  hashes.reserve(layout.tensors().size());
  Message message;
  for (const TensorEntry& tensor : layout.tensors()) {
    message.text(tensor.name).text(tensor.dtype).number(tensor.shape.size());
    for (const std::uint64_t dimension : tensor.shape) message.number(dimension);
    hashes.push_back(message.number(tensor.size).digest(items[hashes.size()].hash).finish(Label::tensor));
  }
  return hashes;
}

Digest hash_weights(const std::vector<TensorEntry>& tensors, std::vector<Digest> hashes) {
  // Tensors already ascend by name. Tensors with the same name are sorted by hash, so that their files do not
  // matter.
  for (std::size_t first = 0, end = 0; first < tensors.size(); first = end) {
    while (end < tensors.size() && tensors[end].name == tensors[first].name) ++end;
    std::sort(hashes.data() + first, hashes.data() + end);
  }
  Message message;
  message.number(hashes.size());
  for (const Digest& hash : hashes) message.digest(hash);
  return message.finish(Label::weights);
}

}  // namespace

DigestScheme ContentDigest::scheme() const {
  return std::equal(kXxh3Mark.begin(), kXxh3Mark.end(), bytes.begin()) ? DigestScheme::xxh3
                                                                       : DigestScheme::sha256;
}

std::string ContentDigest::hex() const {
  if (scheme() == DigestScheme::sha256) return to_hex(bytes);
  return std::string(name_of(scheme())) + ":" + to_hex(ByteView(bytes).subspan(kXxh3Mark.size()));
}

void TreeHasher::add(const Digest& subtree) {
  stack_.push_back(subtree);
  for (std::uint64_t size = ++count_; size % 2 == 0; size /= 2) join_last_two();
}

Digest TreeHasher::finish() {
  if (stack_.empty()) return Message().finish(Label::leaf);
  while (stack_.size() > 1) join_last_two();
  const Digest root = stack_.back();
  stack_.clear();
  count_ = 0;
  return root;
}

void TreeHasher::join_last_two() {
  thread_local Message message;
  const Digest right = stack_.back();
  stack_.pop_back();
  stack_.back() = message.digest(stack_.back()).digest(right).finish(Label::node);
}

Digest hash_block(const Xxh3& sums) {
  thread_local Message message;
  return message.raw(sums.wide).finish(Label::xxh3_leaf);
}

Digest hash_block(DigestScheme scheme, ByteView block, ByteView upcoming) {
  if (scheme == DigestScheme::xxh3) return hash_block(xxh3_of(block));
  std::array<Digest, kBlockSize / kLeafSize> storage;
  const std::span leaves(storage.data(), divide_up(block.size(), kLeafSize));
  hash_leaves(block, leaves, upcoming);
  return root_of_leaves(leaves);
}

Digest root_of_leaves(std::span<const Digest> leaves) {
  TreeHasher tree;
  for (const Digest& leaf : leaves) tree.add(leaf);
  return tree.finish();
}

std::uint64_t checksum_of_list(std::span<const std::uint64_t> checksums) {
  return checksum({reinterpret_cast<const std::uint8_t*>(checksums.data()), checksums.size_bytes()});
}

const Digest& plain_hash_of(const Layout& layout, std::span<const ItemDigest> items, std::size_t item) {
  const FileEntry& file = layout.files()[layout.items()[item].file];
  return file.segments.empty() ? items[item].hash : file.plain_hash;
}

bool are_cut_alike(const FileEntry& one, const FileEntry& other) {
  const auto place_of = [](const Segment& segment) { return std::pair(segment.offset, segment.size); };
  return std::ranges::equal(one.segments, other.segments, {}, place_of, place_of);
}

Sameness compare_items(const Layout& one, std::span<const ItemDigest> one_items, std::size_t one_item,
                       const Layout& other, std::span<const ItemDigest> other_items, std::size_t other_item) {
  if (one_items[one_item].hash == other_items[other_item].hash) return Sameness::same;
  const bool is_cut_alike =
      are_cut_alike(one.files()[one.items()[one_item].file], other.files()[other.items()[other_item].file]);
  return is_cut_alike ||
                 plain_hash_of(one, one_items, one_item) != plain_hash_of(other, other_items, other_item)
             ? Sameness::different
             : Sameness::stated;
}

Digests digests_of(DigestScheme scheme, const Layout& layout, std::span<const ItemDigest> items) {
  const std::vector<Digest> tensor_hashes = hash_tensors(layout, items);
  Message message;
  message.number(layout.files().size());
  for (std::size_t i = 0; i < layout.files().size(); ++i) {
    const FileEntry& file = layout.files()[i];
    message.text(file.path).number(static_cast<std::uint8_t>(file.kind)).number(file.own_size);
    message.digest(plain_hash_of(layout, items, layout.item_of_file(i)));
  }
  message.number(tensor_hashes.size());
  for (std::size_t i = 0; i < tensor_hashes.size(); ++i) {
    message.number(layout.tensors()[i].file).number(layout.tensors()[i].offset).digest(tensor_hashes[i]);
  }
  return {marked(scheme, hash_weights(layout.tensors(), tensor_hashes)),
          marked(scheme, message.finish(Label::checkpoint))};
}

}  // namespace pulsepack

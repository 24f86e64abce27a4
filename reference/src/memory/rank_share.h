// One rank's blocks of a sharded model: its copy of them, and the work on them that the leader orders.
#pragma once

#include "memory/rank_messages.h"
#include "memory/snapshot.h"

namespace pulsepack {

// For each tensor's name, ascending pairs of a start and an end, in bytes before any cast. A block belongs
// to the rank that holds its start, and that rank must be able to read all of it.
using HeldRanges = std::map<std::string, std::vector<std::pair<std::uint64_t, std::uint64_t>>>;

class RankShare {
 public:
  // The leader also takes the files, and the tensors that only `Arrangement::like` has.
  RankShare(Store& store, bool is_leader, const EncodingOptions& encoding, const Runtime& runtime);

  // `tensors` are those of the whole model, and only their held ranges are read.
  void capture(const TensorViews& tensors, const HeldRanges& held, const Arrangement& arrangement);
  // The whole model's.
  const Layout& layout() const { return *layout_; }

  // Takes an encoded RankOrder. Returns an encoded report or failure.
  Bytes serve(ByteView order);

 private:
  RankReport obey(const RankOrder& order);
  void hash_blocks(Checkpoint& share, RankReport& report);
  void pack_blocks(Checkpoint& share, const RankOrder& order, RankReport& report);
  ItemSet block_items(const Checkpoint& share) const;

  Store& store_;
  bool is_leader_;
  EncodingOptions encoding_;
  Workers workers_;
  std::shared_ptr<const Layout> layout_;
  // The snapshot has a tensor for each of these, so that an item's hash is a block's.
  std::vector<std::uint64_t> blocks_;
  TensorSnapshot snapshot_;
  std::unique_ptr<Attempt> attempt_;
};

}  // namespace pulsepack

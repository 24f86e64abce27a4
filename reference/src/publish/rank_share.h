// Publishing a sharded model. Each rank has a copy of its own blocks, which it hashes and encodes on the
// leader's orders.
#pragma once

#include "publish/rank_messages.h"
#include "publish/snapshot.h"
#include "publish/step_publisher.h"

namespace pulsepack {

// For each tensor's name, ascending pairs of a start and an end, in bytes before any cast. A block belongs
// to the rank that owns its start, and that rank must be able to read all of it.
using OwnedRanges = std::map<std::string, std::vector<std::pair<std::uint64_t, std::uint64_t>>>;

// When a rank copies its blocks. The copy is the base of the next step, which otherwise comes from the store.
enum class CopyTime : std::uint8_t {
  at_capture,  // so that the tensors may change during the upload
  at_commit,   // which needs no undo log, and suits tensors that change everywhere
  never,
};

class RankShare {
 public:
  // The leader also takes the files, and the tensors that only `Arrangement::like` has.
  RankShare(const Repository& repository, bool is_leader, const EncodingOptions& encoding,
            const Runtime& runtime);

  void place_copy(CopyPlace place) { snapshot_.place(place); }
  void code_as_training_state() { encoding_.is_training_state = true; }
  // `tensors` are those of the whole model, and only their owned ranges are read. Unless they are copied at
  // once, they and the arrangement must stay as they are until release().
  void capture(const TensorViews& tensors, const OwnedRanges& owned, const Arrangement& arrangement,
               std::span<const std::string> exclude = {}, CopyTime copy_time = CopyTime::at_capture);
  void release() { source_.reset(); }
  // The whole model's.
  const Layout& layout() const { return *layout_; }

  // Takes an encoded RankOrder. Returns an encoded report or failure.
  Bytes serve(ByteView order);

 private:
  RankReport execute(const RankOrder& order);
  PackedBlocks pack_blocks(LocalStepSource& source, const RankOrder& order);
  void keep(const Digest& manifest);

  Repository repository_;
  bool is_leader_;
  EncodingOptions encoding_;
  Workers workers_;
  std::shared_ptr<const Layout> layout_;
  std::optional<BlockSet> blocks_;
  TensorSnapshot snapshot_;
  CopyTime copy_time_ = CopyTime::at_capture;
  std::optional<TensorCheckpoint> source_;  // the caller's tensors, if they were not copied
  DigestTable source_digests_;
  std::unique_ptr<Attempt> attempt_;
};

// Sends the order to the RankShare of each rank, this one included, and returns the replies in rank order.
// The reply of a lost rank is empty.
using AskRanks = std::function<std::vector<std::optional<Bytes>>(const Bytes& order)>;

// Publishes what the ranks have captured. `steps` must not have background anchors.
Published lead_ranks(StepPublisher& steps, const Layout& layout, const StepOptions& options,
                     const AskRanks& ask);

}  // namespace pulsepack

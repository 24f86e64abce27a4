// A model's tensors in shared memory, with the patches that led to them. A patch has the old values as well
// as the new, so each of the last few steps can still be read, and no rank waits for another's commit.
#pragma once

#include <map>
#include <mutex>

#include "follow/shared_memory.h"
#include "format/chain.h"
#include "pipeline/block_pass.h"
#include "pulsepack/follower.h"

namespace pulsepack {

// Where some bytes lie in the ring of patches. Offsets only grow, and wrap around when they are used.
struct RingRange {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
};

struct SharedStep {
  Digest manifest;
  Serial serial = 0;
  std::uint64_t is_hashed = 0;  // whether it was verified by digests, and not only by checksums
  RingRange table;              // of the patch from the step before; the blocks' changes follow it
};

// The front of the memory. One write replaces it, so a kill leaves the old one or the new.
struct StepHistory {
  static constexpr std::size_t kMostSteps = 9;

  std::uint64_t checksum = 0;
  std::uint64_t count = 0;                     // 0: the tensors are of no known step
  std::array<SharedStep, kMostSteps> steps{};  // oldest first; the tensors hold the last
  std::uint64_t is_torn = 0;                   // the last patch may be applied only in part
  std::uint64_t ring_end = 0;
  std::uint64_t has_bytes = 0;

  // The newest place of that step.
  std::optional<std::size_t> find(const Digest& manifest) const;
};

// For steps whose tensors have the same names, dtypes and shapes, and so the same block numbers. The rank
// that has the turn writes. Readers take no lock, and so must check what they read.
class SharedTensors {
 public:
  // Equal for the layouts that can share.
  static std::string name_for(const Layout& layout);

  // As for SharedMemory.
  SharedTensors(const fs::path& folder, std::shared_ptr<const Layout> layout, const Runtime& runtime);

  bool is_joined() const { return memory_.is_joined(); }
  void leave_note() { memory_.leave_note(); }
  bool can_hold(const Layout& layout) const { return name_ == name_for(layout); }
  // Waits for it, and then finishes what a killed rank has left.
  FileLock take_turn(Workers& workers);

  StepHistory history() const;

  // These three throw `wrong_base` if a patch is gone. `step`, `from` and `to` are places in `history`.
  // With no step in the history, the bytes are read as they are.
  ByteView read_block(const StepHistory& history, std::size_t step, std::uint64_t block,
                      MutableByteView scratch) const;
  void read_tensor(const StepHistory& history, std::size_t step, std::size_t tensor, Bytes& values) const;
  // Forwards or backwards. Returns the tensor's checksum afterwards, and throws too if the patches do not
  // start from a tensor with the checksum `start`.
  std::uint64_t read_changes(const StepHistory& history, std::size_t from, std::size_t to, std::size_t tensor,
                             std::uint64_t start, TensorPatch& patch) const;

 private:
  friend class SharedUpdate;

  // A block's change: positions, new values and old values. Without positions, two whole blocks.
  struct BlockEntry {
    RingRange range;
    std::uint64_t count = 0;
  };
  struct TensorChecksums {
    std::uint64_t before = 0;
    std::uint64_t after = 0;
  };
  struct Table {
    std::vector<BlockEntry> blocks;
    std::vector<TensorChecksums> tensors;
  };
  enum class Direction { redo, undo };

  std::uint64_t table_size() const;
  std::uint64_t offset_of(const BlockPlace& place) const { return offsets_[place.item] + place.item_offset; }
  void save(StepHistory history) const;

  // Calls `use` with each of the one or two parts of the file that a range of the ring takes.
  void for_each_part(
      std::uint64_t offset, std::uint64_t size,
      const std::function<void(std::uint64_t at, std::uint64_t skipped, std::uint64_t size)>& use) const;
  void read_ring(const RingRange& range, MutableByteView out) const;
  RingRange write_ring(std::uint64_t offset, ByteView bytes) const;
  void release_ring(std::uint64_t begin, std::uint64_t end) const;

  std::shared_ptr<const Table> table_of(const SharedStep& step) const;
  // Valid until this thread's next call.
  BlockChange change_of(const BlockEntry& entry, Direction direction) const;
  void apply(const Table& table, Workers& workers) const;
  void undo_to(const StepHistory& history, std::size_t step, std::uint64_t block,
               MutableByteView bytes) const;

  std::shared_ptr<const Layout> layout_;
  std::string name_;
  std::uint64_t block_count_;
  std::vector<std::uint64_t> offsets_;  // of each tensor, and then of the ring
  std::uint64_t ring_size_;
  SharedMemory memory_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<std::uint64_t, std::uint64_t>, std::shared_ptr<const Table>> tables_;
};

}  // namespace pulsepack

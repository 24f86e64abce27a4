// Looking into a stored step without restoring it.
#pragma once

#include "pulsepack/follower.h"

namespace pulsepack {

struct StoreReader;

struct StoredTensor {
  std::string name;  // PATH:NAME if several files have that name
  std::string file;
  std::string dtype;
  std::vector<std::uint64_t> shape;
  std::uint64_t size = 0;
};

struct StoredFile {
  std::string path;
  std::uint64_t size = 0;
  bool is_pruned = false;
};

struct TensorRange {
  std::string name;
  std::uint64_t offset = 0;  // in bytes
  MutableByteView out;
};

// Stays with the step that it opened, wherever the head goes. Reads fetch only the blocks that they need, and
// check them against the step's digests. For one thread at a time.
class StepReader {
 public:
  PULSEPACK_API StepReader(std::shared_ptr<Store> store, const StepSelector& step = {},
                           const std::optional<PublicKey>& trust = {}, Runtime runtime = {});

  PULSEPACK_API StepInfo step() const;
  PULSEPACK_API std::vector<StoredTensor> tensors() const;
  PULSEPACK_API std::vector<StoredFile> files() const;

  // These throw `not_found` for an unknown name, and `pruned` for what is no longer kept.
  // The view is writable, and owns its memory.
  PULSEPACK_API TensorView read_tensor(const std::string& name);
  PULSEPACK_API Bytes read_file(const std::string& path);
  // For a file of any size. It is spooled to scratch space, so `sink` gets nothing until all is verified.
  PULSEPACK_API void copy_file(const std::string& path, const ByteSink& sink);

  // For readers that share out a step's tensors. It fetches only the blocks that the ranges touch, in one
  // pass. A tensor that they cover is verified. For the others it returns a receipt with the hashes of their
  // blocks, and their bytes count as the step's once check_receipts() has passed.
  PULSEPACK_API Bytes read_ranges(std::span<const TensorRange> ranges);
  // Takes the receipts of all readers. Throws `mismatch` if a tensor is not the step's, and `usage` if a part
  // of one was never read.
  PULSEPACK_API void check_receipts(std::span<const Bytes> receipts) const;

  // Resumes after a cancellation, with a new store and runtime.
  PULSEPACK_API void resume(std::shared_ptr<Store> store, Runtime runtime);

 private:
  friend class Follower;
  friend class Mirror;
  PULSEPACK_API StepReader(std::shared_ptr<StoreReader> reader, const StepSelector& step);

  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pulsepack

// Stand-alone deltas between two checkpoints, written and read front to back.
#pragma once

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

// Fills some of its argument, and returns how much. 0 means the end.
using ByteSource = std::function<std::size_t(MutableByteView)>;

struct DiffOptions {
  InputOptions input;
  EncodingOptions encoding;
  std::optional<SigningKey> key;
  // Follows tensors that have moved in torch.save, DCP and GGUF files. If any has, the delta file names the
  // feature `delta-segments`.
  bool matches_in_containers = true;
};

struct PatchOptions {
  std::optional<PublicKey> trust;
  Verification verification = Verification::digest;
};

struct DeltaSummary {
  CheckedDigests digests;  // of the new checkpoint
  std::uint64_t size = 0;
  std::uint64_t delta_size = 0;
};

PULSEPACK_API DeltaSummary diff(const std::filesystem::path& old_checkpoint,
                                const std::filesystem::path& new_checkpoint, const ByteSink& delta,
                                const DiffOptions& options = {}, const Runtime& runtime = {});

// The file appears whole or not at all.
PULSEPACK_API DeltaSummary diff_to_file(const std::filesystem::path& old_checkpoint,
                                        const std::filesystem::path& new_checkpoint,
                                        const std::filesystem::path& delta, const DiffOptions& options = {},
                                        const Runtime& runtime = {});

// `out` appears whole and verified, or not at all. A file replaces a file; a directory must be absent or
// empty.
PULSEPACK_API DeltaSummary patch(const std::filesystem::path& old_checkpoint, const ByteSource& delta,
                                 const std::filesystem::path& out, const PatchOptions& options = {},
                                 const Runtime& runtime = {});

}  // namespace pulsepack

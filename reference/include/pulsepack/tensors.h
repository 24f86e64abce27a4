// Tensors in memory: their digest, the delta between two sets of them, and patching them in place.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "pulsepack/delta_file.h"

namespace pulsepack {

class Device;

// Bytes in the memory of a GPU. Only the library's own accesses make these.
struct DeviceBytes {
  Device* device = nullptr;  // null if they are somewhere else
  std::uint64_t address = 0;
  bool is_f32 = false;  // they are twice as many, and are to be rounded to BF16
};

// Reads and writes a tensor that is not contiguous host memory, such as one on a GPU or with strides. Offsets
// count the bytes of the tensor in row-major order, and are whole elements. Calls come from many threads at
// once, and each moves at most 2 MiB.
class PULSEPACK_API TensorAccess {
 public:
  virtual ~TensorAccess() = default;

  virtual void read(std::uint64_t offset, MutableByteView out) = 0;

  // `positions` count elements from `offset`, one for each value; the halves of a C64 count as two. They
  // ascend, and stay below 2^31. Without positions the values are consecutive. A read-only tensor need not
  // override it.
  virtual void write(std::uint64_t offset, std::span<const std::uint32_t> positions, ByteView values);

  // True if the tensor is the `size` bytes at its view's `data`, in an address space that it shares with the
  // host, as under CUDA. An update then refuses to write it if it overlaps another tensor.
  virtual bool is_contiguous() const { return false; }

  // Where these bytes lie, if a GPU can work on them. A wrapper may pass on on_cuda()'s answer.
  virtual DeviceBytes on_device(std::uint64_t /*offset*/, std::uint64_t /*size*/) const { return {}; }
};

// Views with the same `data` or `access`, dtype and shape are tied weights.
struct TensorView {
  std::string name;
  std::string dtype;  // as safetensors spells it: "BF16"
  std::vector<std::uint64_t> shape;
  const void* data = nullptr;  // row-major and little-endian, at any alignment
  std::uint64_t size = 0;      // in bytes
  bool writable = false;
  std::shared_ptr<TensorAccess> access;  // if set, `data` is never read, and only says where the tensor lies
  std::shared_ptr<void> owner;           // optional: keeps `data` alive
};

// The same view, for a tensor that is contiguous at its `data` on that NVIDIA GPU, which then hashes,
// compares and changes it. Let the GPU finish its queued work before each call. Throws `io` without a driver.
PULSEPACK_API TensorView on_cuda(int ordinal, TensorView view);

// In any order, with distinct names. A name matches a checkpoint's only exactly.
using TensorViews = std::vector<TensorView>;

// How tensors become a checkpoint. By default they are one file, model.safetensors.
struct Arrangement {
  // A checkpoint whose names, shards and other files to keep, such as a hub snapshot. A tensor that it lacks
  // must be tied to one that it has, and is left out. A tensor that only it has is carried as it is.
  // A tensor is refused if it would contradict the checkpoint's config.json or its quantisation scales.
  std::optional<std::filesystem::path> like;
  // Rounds F32 tensors to BF16, to nearest even. These stay F32: quantisation scales, tensors that `like`
  // has as F32 beside BF16 ones, and `keep_f32`.
  bool cast_to_bf16 = false;
  // Files and folders that each step carries. Weights in the folders are left out.
  std::vector<std::filesystem::path> file_sources;
  std::map<std::string, Bytes> files;          // by path; these replace any others
  std::map<std::string, Bytes> default_files;  // by path; these replace only those of `like`
  std::set<std::string> keep_f32;
  std::string weights_file = "model.safetensors";  // without `like`
  // Without `like`: by name, the file of each tensor that does not go to `weights_file`. If this is set, the
  // checkpoint may also be files alone.
  std::optional<std::map<std::string, std::string>> tensor_files;
};

PULSEPACK_API Digests digest_tensors(const TensorViews& tensors, const Arrangement& arrangement = {},
                                     const Runtime& runtime = {}, DigestScheme scheme = DigestScheme::sha256);

// Writes a delta file. It also applies to files that are arranged in the same way.
PULSEPACK_API DeltaSummary diff_tensors(const TensorViews& old_tensors, const TensorViews& new_tensors,
                                        const ByteSink& delta, const DiffOptions& options = {},
                                        const Arrangement& arrangement = {}, const Runtime& runtime = {});

// Applies the tensor part of any delta file that keeps names, dtypes and shapes, and returns the weights
// digest. Nothing is written unless that digest is the delta's.
PULSEPACK_API ContentDigest patch_tensors(const TensorViews& tensors, const ByteSource& delta,
                                          const std::optional<PublicKey>& trust = {},
                                          const Runtime& runtime = {});

}  // namespace pulsepack

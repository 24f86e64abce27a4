#include "kernels/kernel_set.h"

#include <atomic>

#include "base/fail.h"
#include "base/text.h"
#include "kernels/checksum.h"
#include "kernels/leaf_hash.h"
#include "kernels/portable.h"
#include "kernels/simd.h"

namespace pulsepack {
namespace {

std::atomic<const KernelSet*>& kernels_in_use() {
  static std::atomic<const KernelSet*> in_use = &available_kernels().front();
  return in_use;
}

}  // namespace

std::span<const KernelSet> available_kernels() {
  static const std::vector<KernelSet> sets = [] {
    std::vector<KernelSet> all = simd_kernels();
    all.push_back(portable_kernels());
    return all;
  }();
  return sets;
}

const KernelSet& kernels() { return *kernels_in_use().load(); }

void force_kernels(std::string_view name) {
  std::string names;
  for (const KernelSet& set : available_kernels()) {
    if (set.name == name) return kernels_in_use().store(&set);
    names.append(names.empty() ? "" : ", ").append(set.name);
  }
  fail(ErrorClass::usage, "this machine has no instruction set {}; choose one of {}", quote(name), names);
}

Xxh3 xxh3_of(ByteView bytes) { return kernels().checksum(bytes); }

void hash_leaves(ByteView bytes, std::span<Digest> out, ByteView upcoming) {
  kernels().hash_leaves(bytes, out, upcoming);
}

std::vector<Digest> sha256_of_each(std::span<const ByteView> messages) {
  std::vector<Digest> hashes(messages.size());
  kernels().hash_messages(messages, hashes);
  return hashes;
}

}  // namespace pulsepack

// Which files and tensors differ between two steps, of one store or of two.
#pragma once

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct Difference {
  enum class Kind { added, removed, changed, retyped /* another dtype or shape */ };

  Kind kind{};
  std::string name;  // a file's path, or a tensor's name, which is PATH:NAME if several files have it
  // For a tensor that is `changed`, if elements were counted and neither step has lost it to pruning.
  std::optional<std::uint64_t> changed_elements;
  std::optional<std::uint64_t> elements;
};

struct StepComparison {
  Step old_step{};
  Step new_step{};
  std::vector<Difference> files;
  std::vector<Difference> tensors;  // of safetensors files
  // Those of `files` that may hold other weights, such as torch.save files. `tensors` says nothing of them.
  std::vector<std::string> opaque_files;
};

struct CompareOptions {
  std::optional<PublicKey> trust;
  bool counts_elements = true;  // fetches the tensors that differ; otherwise it reads only the two manifests
  std::optional<PublicKey> new_trust;  // for the new step's store; empty: `trust`
};

PULSEPACK_API StepComparison compare_steps(Store& store, const StepSelector& old_step,
                                           const StepSelector& new_step, const CompareOptions& options = {},
                                           const Runtime& runtime = {});

// Between steps with different kinds of digest, 64-bit checksums decide. A file that such steps cut into
// different segments has no checksums in common, so it is fetched even without `counts_elements`.
PULSEPACK_API StepComparison compare_steps(Store& old_store, const StepSelector& old_step, Store& new_store,
                                           const StepSelector& new_step, const CompareOptions& options = {},
                                           const Runtime& runtime = {});

PULSEPACK_API std::string_view name_of(Difference::Kind kind);

}  // namespace pulsepack

// The one place that says what kind of file a name is.
#pragma once

#include <string>
#include <string_view>

namespace pulsepack {

enum class FileRole {
  log,      // logs, metrics and pictures, which may grow at any time
  setting,  // configuration, tokenizers, shard indexes, scripts and markers
  state,    // the optimizer, the scheduler, the data loader: of no use without weights
  weights,
  unknown,  // it may be weights in a format that is not listed
};

struct FileClass {
  FileRole role = FileRole::unknown;
  // Its format is one that weights come in, whatever its role. `optimizer.pt` has such a format.
  bool has_tensor_format = false;
  // Some files hold the weights too, such as Megatron's `model_optim_rng.pt`. Their role is `weights`.
  bool has_optimizer_state = false;
  // It lists the shards of weights, as `model.safetensors.index.json` does.
  bool is_shard_index = false;
  // Only a text file is sure to hold no weights.
  bool is_text = false;
  // Models come with such a file: a configuration, a tokenizer, a licence. This lets a link lead out of a
  // checkpoint, so it is the one answer that depends on letter case: `license.key` is no `LICENSE`.
  bool is_model_companion = false;

  bool operator==(const FileClass&) const = default;
};

// `path` is relative to the checkpoint.
FileClass classify_file(std::string_view path);
inline FileRole role_of(std::string_view path) { return classify_file(path).role; }
inline bool has_tensor_format(std::string_view path) { return classify_file(path).has_tensor_format; }

// A file with this name must parse as safetensors.
bool is_safetensors_name(std::string_view path);
// macOS puts `._NAME` beside a file, to hold its attributes.
bool is_attribute_file(std::string_view path);
// A name that a trainer uses until a save is complete.
bool is_temporary_name(std::string_view name);
// Its numbers count ranks, shards or layers, so it is one part of a checkpoint.
bool is_part_name(std::string_view name);

inline std::string_view last_component(std::string_view path) { return path.substr(path.rfind('/') + 1); }
// For comparing names whose steps, ranks or shard counts differ.
std::string without_digits(std::string name);

}  // namespace pulsepack

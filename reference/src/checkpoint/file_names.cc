#include "checkpoint/file_names.h"

#include <algorithm>
#include <span>

#include "base/text.h"
#include "checkpoint/pattern.h"

namespace pulsepack {
namespace {

constexpr std::string_view kTensorEndings[] = {
    ".safetensors", ".bin",      ".pt",      ".pth",   ".pth.tar", ".pt.tar", ".ckpt",      ".distcp",
    ".gguf",        ".npz",      ".npy",     ".h5",    ".keras",   ".onnx",   ".onnx_data", ".onnx.data",
    ".nemo",        ".pdparams", ".msgpack", ".ocdbt", ".zarray",  ".ot",     ".tflite"};
constexpr std::string_view kTextEndings[] = {".json", ".jsonl",         ".txt",    ".md",    ".yaml",
                                             ".yml",  ".toml",          ".py",     ".jinja", ".log",
                                             ".csv",  ".gitattributes", "/license"};
constexpr std::string_view kCompanionWords[] = {
    "config.json", "tokenizer", "vocab",     "merges.txt",     "special_tokens", "added_tokens", "template",
    ".index.json", ".model",    ".metadata", ".gitattributes", "README",         "LICENSE"};

bool ends_with_any(std::string_view text, std::span<const std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return text.ends_with(ending); });
}

// The functions below take a path in lower case, with a slash in front.

bool ends_as_tensor_format(std::string_view path) {
  // TensorFlow's shards end in .data-00000-of-00002.
  return ends_with_any(path, kTensorEndings) || path.find(".data-0") != std::string_view::npos;
}

// WEIGHTS.index.json, which may have a variant such as `.fp16` on either side of `.index`.
bool indexes_weights(std::string_view path) {
  const std::string_view name = last_component(path);
  if (!name.ends_with(".json") || name.find(".index.") == std::string_view::npos) return false;
  for (std::size_t dot = 0; (dot = name.find('.', dot + 1)) != std::string_view::npos;) {
    if (ends_as_tensor_format(name.substr(0, dot))) return true;
  }
  return false;
}

FileRole role_by_name(std::string_view path, bool is_tensor_format) {
  static const Pattern log(R"(\.(log(\.\d+)?|out|err|jsonl|csv|tsv|html|png|jpg|svg|pdf|wandb)$|\.tfevents\.)"
                           R"(|/(log|stdout|stderr)[^/]*\.txt$|/(stdout|stderr)$)");
  static const Pattern setting(R"(\.(json|txt|md|ya?ml|toml|cfg|ini|jinja|py|sh|lock|pid|key|pub)$)"
                               R"(|/(\.[^/]*|latest|checkpoint|license|(tokenizer|spiece)\.model)$)");
  // Megatron's model_optim_rng.pt holds the weights too, as do ZeRO's optim_states.pt, so a word in the
  // middle of a name does not count.
  static const Pattern state(
      R"(/(optim|optimizer|scheduler|scaler|sampler|dataloader|rng_state|random_states|extra_state)"
      R"(|training_args|latest_train_state)([-_./]|$)|[-_]optim(izer)?\.[a-z]+$|/data(_\d+)?\.pt$)");
  if (log.is_in(path)) return FileRole::log;
  if (!is_tensor_format && setting.is_in(path)) return FileRole::setting;
  if (state.is_in(path)) return FileRole::state;
  return is_tensor_format ? FileRole::weights : FileRole::unknown;
}

bool names_optimizer(std::string_view path) {
  static const Pattern optimizer("[^a-z]optim(izers?)?([^a-z]|$)");
  return path.find("optim") != std::string_view::npos && optimizer.is_in(path);
}

bool is_companion_name(std::string_view name) {
  return name.ends_with(".py") || std::ranges::any_of(kCompanionWords, [&](std::string_view word) {
           return name.find(word) != std::string_view::npos;
         });
}

}  // namespace

FileClass classify_file(std::string_view path) {
  const std::string lower = '/' + lower_case(path);
  const bool is_tensor_format = ends_as_tensor_format(lower);
  const FileRole role = role_by_name(lower, is_tensor_format);
  return {.role = role,
          .has_tensor_format = is_tensor_format,
          .has_optimizer_state = role != FileRole::log && role != FileRole::setting && names_optimizer(lower),
          .is_shard_index = indexes_weights(lower),
          .is_text = ends_with_any(lower, kTextEndings),
          .is_model_companion = is_companion_name(last_component(path))};
}

bool is_safetensors_name(std::string_view path) {
  return path.ends_with(".safetensors") && !is_attribute_file(path);
}

bool is_attribute_file(std::string_view path) { return last_component(path).starts_with("._"); }

bool is_temporary_name(std::string_view name) {
  static const Pattern temporary(
      R"(^\.|^tmp|\.tmp|\.orbax-checkpoint-tmp|([-_]tmp|\.part|\.partial|\.incomplete|-unfinished)$)");
  return temporary.is_in(name);
}

bool is_part_name(std::string_view name) {
  static const Pattern part(
      R"((?i)(rank|shard|part|layer|expert|process|consolidated|(^|[^a-z])[tpedm]p)[-_.=]?\d|\d-of-\d|\.distcp$)");
  return part.is_in(name);
}

std::string without_digits(std::string name) {
  std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return name;
}

}  // namespace pulsepack

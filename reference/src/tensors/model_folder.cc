#include "tensors/model_folder.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "checkpoint/file_names.h"
#include "checkpoint/pattern.h"

namespace pulsepack {
namespace {

std::string glob_for_name(std::string_view name) {
  std::string glob;
  for (const char c : name) {
    if (c == '*' || c == '?' || c == '[' || c == '\\') glob += '\\';
    glob += c;
  }
  return glob;
}

// Exports for other runtimes, caches and earlier saves, whatever their files are called.
bool is_other_copy(const std::string& path) {
  static const std::vector<std::string> globs{
      "onnx", "coreml", "openvino",      "metal",        "original",
      ".git", ".cache", "consolidated*", "checkpoint-*", "global_step[0-9]*"};
  return path_matches(globs, path);
}

// Such as model.fp16.safetensors, with its shards and their index. Loaders read it only on request.
bool is_variant(const std::string& name) {
  static const Pattern variant(R"(^model(-\d+-of-\d+)?\.[^.]+\.safetensors$)"
                               R"(|^model\.safetensors\.(index\.[^.]+|[^.]+\.index)\.json$)");
  return variant.is_in(name);
}

// Null unless the folder has the config of a transformers model.
nlohmann::json kind_of_model(const fs::path& folder) {
  if (!status_of(folder / kConfigFile)) return {};
  auto config = nlohmann::json::parse(read_file(folder / kConfigFile, 64 * kMiB), nullptr, false);
  if (!config.is_object() || !config["model_type"].is_string()) return {};
  return nlohmann::json::array({std::move(config["model_type"]), std::move(config["architectures"])});
}

// Weights in a subfolder are a part of the model, unless they are another save of it or another format of
// what the step keeps.
bool is_lost_part(const fs::path& root, const std::string& left_out, const Layout& kept) {
  const fs::path folder = fs::path(left_out).parent_path();
  const FileClass file = classify_file(left_out);
  if (folder.empty() || file.role != FileRole::weights || file.is_model_companion || is_other_copy(left_out))
    return false;
  const auto is_beside = [&](const FileEntry& other) {
    return other.kind == FileKind::safetensors && fs::path(other.path).parent_path() == folder;
  };
  if (std::ranges::any_of(kept.files(), is_beside)) return false;
  const nlohmann::json kind = kind_of_model(root);
  return kind.is_null() || kind != kind_of_model(root / folder);
}

}  // namespace

std::vector<std::string> weights_in(const fs::path& folder, Safetensors safetensors) {
  std::error_code error;
  if (!fs::is_directory(folder, error)) return {};
  const bool has_plain_weights =
      status_of(folder / "model.safetensors") || status_of(folder / "model.safetensors.index.json");
  std::vector<std::string> globs;
  // The scan that follows reports any error.
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    const FileClass file = classify_file(name);
    const bool is_copy = (is_other_copy(name) && (!file.is_text || file.is_shard_index)) ||
                         (has_plain_weights && is_variant(name));
    if (is_copy) entry.disable_recursion_pending();
    const bool is_kept = safetensors == Safetensors::keep && name.find(".safetensors") != std::string::npos;
    const bool is_weights = file.is_shard_index || (file.has_tensor_format && !file.is_model_companion);
    if (is_copy || (is_weights && !is_kept)) globs.push_back(glob_for_name(name));
  }
  return globs;
}

std::shared_ptr<LocalCheckpoint> open_folder(const fs::path& path, Safetensors safetensors,
                                             const Arrangement& arrangement,
                                             std::span<const std::string> exclude, const Runtime& runtime) {
  std::vector<std::string> globs = weights_in(path, safetensors);
  if (is_folder(path)) globs.insert(globs.end(), exclude.begin(), exclude.end());
  auto source = std::make_shared<LocalCheckpoint>(path, InputOptions{std::move(globs)});
  for (const std::string& left_out : source->excluded()) {
    if (path_matches(exclude, left_out)) {
      notify(runtime, NoticeKind::left_out,
             fmt::format("{} is left out, because the store excludes it", quote(left_out)));
    } else if (!arrangement.files.contains(left_out) && is_lost_part(path, left_out, source->layout())) {
      fail(ErrorClass::usage,
           "the step would lack the weights in {}; if the model needs them, save it whole and publish that "
           "folder, or else give a folder without them",
           quote((path / left_out).native()));
    }
  }
  return source;
}

}  // namespace pulsepack

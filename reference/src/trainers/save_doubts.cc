#include "trainers/save_doubts.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/file_lock.h"
#include "base/text.h"
#include "trainers/step_name.h"

namespace pulsepack {
namespace {

// Array chunks and samples are named by a number alone. How many a save has says nothing.
bool is_numbered_only(std::string_view path) {
  static const Pattern number(R"((^|/)[\d.]+(\.[a-z]+)?$)");
  return number.is_in(path);
}

// A kind of file is all those whose names differ only in their numbers.
struct FileKindTally {
  std::string example;
  std::uint64_t count = 0;
  std::uint64_t size = 0;
  bool is_opaque = true;
};

std::map<std::string, FileKindTally> kinds_of(const Layout& layout) {
  std::map<std::string, FileKindTally> kinds;
  for (std::size_t i = 0; i < layout.files().size(); ++i) {
    const FileEntry& file = layout.files()[i];
    if (file.kind == FileKind::empty_directory || is_numbered_only(file.path)) continue;
    // Each of Lightning's files is a whole checkpoint, however many callbacks have saved one at this step.
    const bool stands_alone = file.path.ends_with(".ckpt");
    FileKindTally& kind = kinds[stands_alone ? ".ckpt" : series_of(file.path)];
    if (stands_alone) kind = {};
    kind = {file.path, kind.count + 1, kind.size + layout.file_size(i), file.kind == FileKind::opaque};
  }
  return kinds;
}

// Files in unknown formats count, since Orbax keeps its arrays in such files.
std::uint64_t weights_size_of(const Layout& layout, std::span<const std::string> exclude) {
  std::uint64_t size = 0;
  std::uint64_t largest_alone = 0;
  for (std::size_t i = 0; i < layout.files().size(); ++i) {
    const FileEntry& file = layout.files()[i];
    const FileRole role = role_of(file.path);
    if (role < FileRole::weights || (role == FileRole::weights && is_numbered_only(file.path)) ||
        path_matches(exclude, file.path))
      continue;
    const std::uint64_t own = layout.file_size(i) - (file.kind == FileKind::safetensors ? file.own_size : 0);
    if (file.path.ends_with(".ckpt")) {
      largest_alone = std::max(largest_alone, own);
    } else {
      size += own;
    }
  }
  return size + largest_alone;
}

std::optional<Doubt> shortfall_against(const Layout& before, const Layout& now, bool has_marker,
                                       std::span<const std::string> exclude) {
  constexpr std::uint64_t kSmallChange = 1024;
  // A sharded trainer that fails to gather its weights saves valid files with next to nothing in them. A
  // change from FP32 to BF16 only halves them.
  const std::uint64_t size = weights_size_of(now, exclude);
  if (const std::uint64_t size_before = weights_size_of(before, exclude);
      size * 10 < size_before || size + kSmallChange < size_before / 5 * 2) {
    return Doubt{fmt::format("it has {} of weights, where the step before had {}", format_size(size),
                             format_size(size_before)),
                 has_marker ? Doubt::Kind::minor : Doubt::Kind::partial_model};
  }
  if (has_marker) return std::nullopt;
  const std::map<std::string, FileKindTally> kinds = kinds_of(now);
  std::optional<Doubt> doubt;
  for (const auto& [name, old] : kinds_of(before)) {
    const FileRole role = role_of(old.example);
    if (role == FileRole::log || path_matches(exclude, old.example)) continue;
    const auto found = kinds.find(name);
    const FileKindTally current = found != kinds.end() ? found->second : FileKindTally{};
    // Safetensors files may be resharded, and a checkpoint of one file may have any name.
    const bool is_renamed = !old.is_opaque || (before.files().size() == 1 && now.files().size() == 1);
    std::string lack;
    if (current.count == 0 && !is_renamed) {
      lack = fmt::format("it has no file like {}, as the step before had", quote(old.example));
    } else if (current.count != 0 && current.count < old.count && is_part_name(old.example) &&
               old.is_opaque) {
      lack = fmt::format("it has {} of the {} files like {} that the step before had", current.count,
                         old.count, quote(old.example));
    } else if (current.count != 0 && role != FileRole::setting && old.is_opaque &&
               current.size + kSmallChange < old.size - old.size / 32) {
      lack = fmt::format("{} has {}, where the step before had {}", quote(current.example),
                         format_size(current.size), format_size(old.size));
    }
    if (lack.empty()) continue;
    // Weights of another kind may be an export that was added to the step before.
    const bool is_other_kind = current.count == 0 && size != 0;
    if (role == FileRole::weights && !is_other_kind) return Doubt{lack, Doubt::Kind::partial_model};
    if (!doubt) doubt = {lack};
  }
  return doubt;
}

std::set<std::string> weights_kinds_of(const Layout& layout) {
  std::set<std::string> kinds;
  for (const FileEntry& file : layout.files()) {
    if (role_of(file.path) == FileRole::weights) kinds.insert(series_of(file.path));
  }
  return kinds;
}

}  // namespace

std::optional<Doubt> find_open_file(const TrainerSave& save) {
  for (const auto& [name, file] : save.files()) {
    if (file.role != FileRole::log && is_open_for_writing(file.location))
      return Doubt{fmt::format("a process still has {} open for writing", quote(name)),
                   Doubt::Kind::open_file};
    if (last_component(name).starts_with(".tmp"))
      return Doubt{fmt::format("it holds {}", quote(name)), Doubt::Kind::open_file};
  }
  return std::nullopt;
}

std::optional<Doubt> find_shortfall(const Layout& layout,
                                    std::span<const std::shared_ptr<const Layout>> earlier, bool has_marker,
                                    std::span<const std::string> exclude) {
  std::optional<Doubt> nearest;
  for (const std::shared_ptr<const Layout>& before : earlier) {
    std::optional<Doubt> doubt = shortfall_against(*before, layout, has_marker, exclude);
    if (!doubt) return std::nullopt;
    if (!nearest) nearest = std::move(doubt);
  }
  return nearest;
}

std::optional<std::string> left_from_earlier_save(const TrainerSave& save, FileRole role,
                                                  std::int64_t earlier_save) {
  for (const auto& [name, file] : save.files()) {
    if (file.role == role && file.status.modified_ns <= earlier_save && !file.is_link())
      return fmt::format("{} is still that of an earlier save, so it may be a mixture of two saves",
                         quote(name));
  }
  return std::nullopt;
}

std::optional<std::string> other_model_because(const Layout& stored, const Layout& local, bool by_names) {
  if (!stored.tensors().empty() && !local.tensors().empty()) {
    // Training may resize a tensor or two, such as the embeddings, so shapes count only if there are many.
    const bool has_many = local.tensors().size() > 4;
    const auto key_of = [&](const TensorEntry& tensor) {
      return std::pair(std::string_view(tensor.name), has_many ? tensor.shape : std::vector<std::uint64_t>());
    };
    std::set<std::pair<std::string_view, std::vector<std::uint64_t>>> known;
    for (const TensorEntry& tensor : stored.tensors()) known.insert(key_of(tensor));
    const std::size_t shared = std::ranges::count_if(
        local.tensors(), [&](const TensorEntry& tensor) { return known.contains(key_of(tensor)); });
    if (2 * shared >= std::min(stored.tensors().size(), local.tensors().size())) return std::nullopt;
    return fmt::format("only {} of its {} tensors are there by name and shape", shared,
                       local.tensors().size());
  }
  const std::set<std::string> before = weights_kinds_of(stored);
  const std::set<std::string> now = weights_kinds_of(local);
  if (!by_names || before.empty() || now.empty() ||
      std::ranges::any_of(now, [&](const std::string& kind) { return before.contains(kind); }))
    return std::nullopt;
  return "they have no weights file in common";
}

}  // namespace pulsepack

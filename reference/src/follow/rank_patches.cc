#include "follow/rank_patches.h"

#include <algorithm>
#include <regex>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"
#include "format/tensors_named.h"
#include "kernels/checksum.h"
#include "tensors/names.h"
#include "tensors/tensor_patch.h"

namespace pulsepack {
namespace {

// A patch file holds each tensor's indices and values, followed by a table with one Section for each tensor.
struct Section {
  std::uint64_t offset = 0;
  std::uint64_t index_count = 0;
  std::uint64_t value_size = 0;
  std::uint64_t checksum = 0;
};

template <typename T>
MutableByteView raw_bytes(std::span<T> values) {
  return {reinterpret_cast<std::uint8_t*>(values.data()), values.size_bytes()};
}

std::uint64_t checksum_of_patch(TensorPatch& patch) {
  return checksum(raw_bytes(std::span(patch.indices))) + checksum(patch.values);
}

// NUMBER.FROM.TO
std::optional<PatchCache::Entry> parse_patch_name(const fs::path& path) {
  static const std::regex form(R"((\d{1,19})\.([0-9a-f]{64})\.([0-9a-f]{64}))");
  const std::string name = path.filename();
  std::smatch part;
  if (!std::regex_match(name, part, form)) return std::nullopt;
  return {{std::stoull(part[1]), Digest::from_hex(part.str(2)).value(), Digest::from_hex(part.str(3)).value(),
           path}};
}

void write_patch_file(const fs::path& path, const PreparedUpdate& update) {
  PendingFile file(path);
  const std::vector<TensorUpdate> tensors = update.tensors();
  std::vector<Section> sections;
  std::uint64_t offset = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    TensorPatch patch;
    if (tensors[i].form == TensorUpdate::Form::sparse) {
      patch.indices.resize(tensors[i].changed_elements);
      patch.values.resize(tensors[i].changed_elements * tensors[i].element_size);
      update.read_sparse(i, patch.indices, patch.values);
    } else if (tensors[i].form == TensorUpdate::Form::dense) {
      patch.values.resize(tensors[i].size);
      update.read_dense(i, patch.values);
    }
    sections.push_back({offset, patch.indices.size(), patch.values.size(), checksum_of_patch(patch)});
    for (const ByteView part : {raw_bytes(std::span(patch.indices)), MutableByteView(patch.values)}) {
      file.append(part);
      offset += part.size();
    }
  }
  file.append(raw_bytes(std::span(sections)));
  file.commit();
}

bool has_same_tensor(const StepContents& step, const StepContents& target, std::size_t tensor) {
  const TensorEntry& wanted = target.layout->tensors()[tensor];
  const std::vector<TensorEntry>& tensors = step.layout->tensors();
  for (const TensorEntry& entry : tensors_named(*step.layout, wanted.name)) {
    const auto at = static_cast<std::size_t>(&entry - tensors.data());
    if (memory_name(*step.layout, at) != memory_name(*target.layout, tensor)) continue;
    return entry.dtype == wanted.dtype && entry.shape == wanted.shape &&
           step.items[at] == target.items[tensor];
  }
  return false;
}

// Merges `later` into `earlier`. Where both have an index, the value of `later` wins.
void merge_sparse(TensorPatch& earlier, const TensorPatch& later, std::size_t width) {
  TensorPatch merged;
  const auto take = [&](const TensorPatch& from, std::size_t i) {
    merged.indices.push_back(from.indices[i]);
    append(merged.values, ByteView(from.values).subspan(i * width, width));
  };
  std::size_t i = 0;
  for (std::size_t k = 0; k < later.indices.size(); ++k) {
    for (; i < earlier.indices.size() && earlier.indices[i] <= later.indices[k]; ++i) {
      if (earlier.indices[i] != later.indices[k]) take(earlier, i);
    }
    take(later, k);
  }
  for (; i < earlier.indices.size(); ++i) take(earlier, i);
  earlier.indices = std::move(merged.indices);
  earlier.values = std::move(merged.values);
}

// Merges the tensor's sparse patches along `path`. Returns false if the result has to be dense.
bool join_path(const std::vector<PatchFile>& path, std::size_t tensor, const Item& item, TensorPatch& patch) {
  for (const PatchFile& file : path) {
    TensorPatch hop;
    file.read(tensor, hop);
    if (hop.values.size() != hop.indices.size() * item.format.width) return false;
    if (patch.indices.empty()) {
      patch.indices = std::move(hop.indices);
      patch.values = std::move(hop.values);
    } else {
      merge_sparse(patch, hop, item.format.width);
    }
  }
  return !patch.indices.empty() && may_be_sparse(item, patch.dtype, patch.indices.size(), patch.values);
}

// Reads the whole tensor from the directory, and applies the newest patch. That works before, during and
// after the commit of that patch. False if the result is not the target's.
bool read_whole(const RankPatches& from, std::size_t tensor, Bytes& values) {
  const Layout& layout = *from.target.layout;
  const Item& item = layout.items()[tensor];
  TensorPatch last;
  if (from.latest) from.latest->read(tensor, last);
  if (last.indices.empty() && last.values.size() == item.size) {
    values = std::move(last.values);
  } else {
    values.resize(item.size);
    const std::optional<File> file = File::open_if_exists(from.directory / layout.files()[item.file].path);
    if (!file || file->read_some_at(item.file_offset, values) != item.size) return false;
    const std::size_t width = last.indices.empty() ? 0 : last.values.size() / last.indices.size();
    for (std::size_t i = 0; i < last.indices.size(); ++i) {
      const auto index = static_cast<std::uint64_t>(last.indices[i]);
      if (width == 0 || index >= item.size / width) return false;
      std::memcpy(&values[index * width], &last.values[i * width], width);
    }
  }
  return checksum_of_item(values) == from.target.items[tensor].checksum;
}

}  // namespace

PatchFile::PatchFile(const fs::path& path, std::size_t tensor_count)
    : file_(File::open(path)), tensor_count_(tensor_count) {}

void PatchFile::read(std::size_t tensor, TensorPatch& patch) const {
  const auto require = [&](bool intact) {
    if (!intact) fail(ErrorClass::corrupt, "{} is damaged", quote(file_.path().native()));
  };
  const std::uint64_t size = file_.status().size;
  require(size >= tensor_count_ * sizeof(Section));
  Section section;
  file_.read_at(size - (tensor_count_ - tensor) * sizeof(Section), raw_bytes(std::span(&section, 1)));
  require(section.offset <= size && section.index_count <= size && section.value_size <= size &&
          section.offset + 8 * section.index_count + section.value_size <= size);
  patch.indices.resize(section.index_count);
  patch.values.resize(section.value_size);
  file_.read_at(section.offset, raw_bytes(std::span(patch.indices)));
  file_.read_at(section.offset + 8 * section.index_count, patch.values);
  require(checksum_of_patch(patch) == section.checksum);
}

PatchCache::PatchCache(fs::path folder) : folder_(std::move(folder)) {
  for (const fs::path& file : entries_of(folder_)) {
    if (std::optional<Entry> entry = parse_patch_name(file)) entries_.push_back(std::move(*entry));
    if (file.native().ends_with(kTemporarySuffix)) discard(file);
  }
  std::ranges::sort(entries_, std::greater(), &Entry::number);
}

std::optional<PatchCache::Entry> PatchCache::newest() const {
  return entries_.empty() ? std::nullopt : std::optional(entries_.front());
}

void PatchCache::add(const PreparedUpdate& update) {
  constexpr std::size_t kMostFiles = 8;
  const Pulled& pulled = update.summary();
  Entry entry{entries_.empty() ? 1 : entries_.front().number + 1, pulled.before.value().manifest,
              pulled.now.manifest};
  entry.path = folder_ / fmt::format("{}.{}.{}", entry.number, entry.from.hex(), entry.to.hex());
  write_patch_file(entry.path, update);
  entries_.insert(entries_.begin(), std::move(entry));
  std::uint64_t size = 0;
  std::size_t kept = 0;
  for (const Entry& file : entries_) {
    size += status_of(file.path).value_or(FileStatus()).size;
    if (kept == 0 || (kept < kMostFiles && size <= pulled.now.size / 2)) {
      ++kept;
    } else {
      remove_file(file.path);
    }
  }
  entries_.resize(kept);
}

std::vector<PatchCache::Entry> PatchCache::path_between(const Digest& from, const Digest& to) const {
  std::vector<Entry> path;
  for (const Entry& entry : entries_) {
    if (entry.to != (path.empty() ? to : path.front().from)) continue;
    path.insert(path.begin(), entry);
    if (entry.from == from) return path;
  }
  return {};
}

std::optional<TensorPatch> RankPatches::patch(std::size_t tensor) const {
  const Layout& layout = *target.layout;
  const auto has_it = [&](const StepContents& step) { return has_same_tensor(step, target, tensor); };
  if (!current.empty() && std::ranges::all_of(current, has_it)) return std::nullopt;
  TensorPatch patch = empty_patch(layout, tensor);
  if (join_path(path, tensor, layout.items()[tensor], patch)) return patch;
  patch = {};
  return whole(tensor);
}

TensorPatch RankPatches::whole(std::size_t tensor) const {
  const Layout& layout = *target.layout;
  TensorPatch patch = empty_patch(layout, tensor);
  if (!read_whole(*this, tensor, patch.values)) {
    fail(ErrorClass::conflict, "the shared directory no longer has {} as of step {}; prepare again",
         layout.describe(tensor), number_of(target.manifest.step));
  }
  return patch;
}

}  // namespace pulsepack

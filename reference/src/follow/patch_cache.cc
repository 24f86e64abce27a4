#include "follow/patch_cache.h"

#include <algorithm>
#include <regex>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"
#include "kernels/checksum.h"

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

}  // namespace pulsepack

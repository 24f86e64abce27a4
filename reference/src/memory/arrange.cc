#include "memory/arrange.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "checkpoint/local_checkpoint.h"
#include "checkpoint/safetensors.h"
#include "memory/names.h"
#include "memory/narrow.h"

namespace pulsepack {
namespace {

// A folder's other copies of the weights would go stale, and some loader would prefer them.
std::vector<std::string> other_weights() {
  return {"*.bin",
          "*.bin.index.json",
          "*.pt",
          "*.pth",
          "*.ckpt",
          "*.h5",
          "*.h5.index.json",
          "*.ot",
          "*.msgpack*",
          "*.onnx*",
          "*.tflite",
          "*.gguf",
          "onnx",
          "coreml",
          "openvino",
          "original",
          ".git",
          ".cache",
          "consolidated*",
          "checkpoint-*"};
}

// Reads whole blocks only, which is all that a TensorCheckpoint asks for.
class StoredItem final : public TensorAccess {
 public:
  StoredItem(std::shared_ptr<Checkpoint> source, std::size_t item)
      : source_(std::move(source)), item_(item) {}

  void read(std::uint64_t offset, MutableByteView out) override {
    source_->read(source_->layout().items()[item_].first_block + offset / kBlockSize, out);
  }

 private:
  std::shared_ptr<Checkpoint> source_;
  std::size_t item_;
};

TensorView stored_view(const std::shared_ptr<LocalCheckpoint>& source, std::size_t item) {
  return {.size = source->layout().items()[item].size, .access = std::make_shared<StoredItem>(source, item)};
}

struct DraftFile {
  FileKind kind = FileKind::opaque;
  TensorView own_bytes;
  std::vector<TensorEntry> entries;
  std::map<std::string, TensorView> tensors;

  void add(TensorEntry entry, TensorView view) {
    view.name = entry.name;
    entry.dtype = view.dtype;
    entry.shape = view.shape;
    entry.size = view.size;
    tensors.emplace(entry.name, std::move(view));
    entries.push_back(std::move(entry));
  }

  void write_header() {
    place_tensors(entries);
    // transformers refuses a file that does not name its framework.
    const auto header = std::make_shared<Bytes>(safetensors_header(entries, {{"format", "pt"}}));
    own_bytes = {.data = header->data(), .size = header->size(), .owner = header};
  }
};

using Draft = std::map<std::string, DraftFile>;

TensorView cast_if(bool wanted, const TensorView& view) {
  return wanted && view.dtype == "F32" ? narrowed_to_bf16(view) : view;
}

Draft draft_one_file(const TensorViews& tensors, bool cast) {
  check_views(tensors);
  DraftFile file{FileKind::safetensors};
  for (const TensorView& view : tensors) file.add({.name = view.name}, cast_if(cast, view));
  file.write_header();
  return {{"model.safetensors", std::move(file)}};
}

std::shared_ptr<LocalCheckpoint> open_without(const fs::path& path, std::vector<std::string> globs) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) globs.clear();
  return std::make_shared<LocalCheckpoint>(path, InputOptions{std::move(globs)});
}

Draft draft_like(const fs::path& path, const TensorViews& tensors, bool cast, const Runtime& runtime) {
  const std::shared_ptr<LocalCheckpoint> like = open_without(path, other_weights());
  const Layout& layout = like->layout();
  const NameMatch match = match_names(layout, tensors);
  if (match.unplaced != nullptr) {
    fail(ErrorClass::usage, "the safetensors files of {} have no tensor {}; rename it or leave it out",
         quote(path.native()), quote(match.unplaced->name));
  }
  const bool has_bf16 = std::ranges::count(layout.tensors(), "BF16", &TensorEntry::dtype) != 0;
  std::vector<DraftFile> files(layout.files().size());
  std::vector<bool> header_fits(files.size(), true);
  std::vector<std::string_view> carried;
  for (std::size_t i = 0; i < match.views.size(); ++i) {
    const TensorEntry& entry = layout.tensors()[i];
    TensorView view = stored_view(like, i);
    if (match.views[i] != nullptr) {
      view = cast_if(cast && !(has_bf16 && entry.dtype == "F32"), *match.views[i]);
    } else {
      view.dtype = entry.dtype;
      view.shape = entry.shape;
      carried.push_back(entry.name);
    }
    files[entry.file].add(entry, std::move(view));
    if (files[entry.file].entries.back() != entry) header_fits[entry.file] = false;
  }
  if (!carried.empty()) {
    notify(runtime, fmt::format("{} of the tensors of {} were not given, such as {}; they keep their values",
                                carried.size(), quote(path.native()), quote(carried.front())));
  }
  Draft draft;
  for (std::size_t i = 0; i < files.size(); ++i) {
    files[i].kind = layout.files()[i].kind;
    files[i].own_bytes = stored_view(like, layout.item_of_file(i));
    if (!header_fits[i]) files[i].write_header();
    if (files[i].kind != FileKind::empty_directory) draft[layout.files()[i].path] = std::move(files[i]);
  }
  return draft;
}

void add_plain_file(Draft& draft, const std::string& path, TensorView bytes) {
  if (draft[path].kind == FileKind::safetensors || path.ends_with(".safetensors"))
    fail(ErrorClass::usage, "{} cannot be carried as a file; give its tensors instead", quote(path));
  draft[path].own_bytes = std::move(bytes);
}

void add_files_of(const fs::path& path, Draft& draft) {
  std::vector<std::string> weights = other_weights();
  weights.emplace_back("*.safetensors*");
  const std::shared_ptr<LocalCheckpoint> source = open_without(path, std::move(weights));
  const Layout& layout = source->layout();
  for (std::size_t i = 0; i < layout.files().size(); ++i) {
    const FileEntry& file = layout.files()[i];
    if (file.kind == FileKind::safetensors)
      fail(ErrorClass::usage, "{} holds tensors; give those instead of the file", quote(path.native()));
    if (file.kind == FileKind::opaque)
      add_plain_file(draft, file.path, stored_view(source, layout.item_of_file(i)));
  }
}

TensorCheckpoint finish_draft(Draft& draft) {
  std::vector<FileEntry> files;
  std::vector<TensorEntry> entries;
  for (auto& [path, file] : draft) {
    for (TensorEntry& entry : file.entries) {
      entry.file = static_cast<std::uint32_t>(files.size());
      entries.push_back(std::move(entry));
    }
    files.push_back({path, file.kind, file.own_bytes.size});
  }
  std::shared_ptr<const Layout> layout;
  try {
    layout = std::make_shared<const Layout>(Layout::from_unsorted(std::move(files), std::move(entries)));
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::malformed) throw;
    throw Error(ErrorClass::usage, error.what());
  }
  TensorViews items;
  for (const TensorEntry& entry : layout->tensors())
    items.push_back(std::move(draft[layout->files()[entry.file].path].tensors.at(entry.name)));
  for (const FileEntry& file : layout->files()) items.push_back(std::move(draft[file.path].own_bytes));
  return {std::move(layout), std::move(items)};
}

}  // namespace

TensorCheckpoint arrange(const TensorViews& tensors, const Arrangement& arrangement, const Runtime& runtime) {
  if (tensors.empty()) fail(ErrorClass::usage, "no tensors were given");
  Draft draft = arrangement.like ? draft_like(*arrangement.like, tensors, arrangement.cast_to_bf16, runtime)
                                 : draft_one_file(tensors, arrangement.cast_to_bf16);
  for (const fs::path& source : arrangement.file_sources) add_files_of(source, draft);
  for (const auto& [path, bytes] : arrangement.files)
    add_plain_file(draft, path, {.data = bytes.data(), .size = bytes.size()});
  return finish_draft(draft);
}

}  // namespace pulsepack

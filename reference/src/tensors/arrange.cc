#include "tensors/arrange.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "checkpoint/file_names.h"
#include "checkpoint/local_checkpoint.h"
#include "checkpoint/private_keys.h"
#include "checkpoint/safetensors.h"
#include "kernels/elements.h"
#include "tensors/model_folder.h"
#include "tensors/names.h"

namespace pulsepack {
namespace {

// Reads an F32 tensor as BF16.
class NarrowingAccess final : public TensorAccess {
 public:
  explicit NarrowingAccess(TensorView f32) : f32_(std::move(f32)) {}

  void read(std::uint64_t offset, MutableByteView out) override {
    const ByteView wide = read_wide(2 * offset, 2 * out.size());
    for (std::size_t i = 0; i < out.size() / 2; ++i)
      set_element(out, i, round_to_bf16(element_at<std::uint32_t>(wide, i)));
  }

  DeviceBytes on_device(std::uint64_t offset, std::uint64_t size) const override {
    const DeviceBytes wide = f32_.access ? f32_.access->on_device(2 * offset, 2 * size) : DeviceBytes{};
    return {wide.device, wide.address, true};
  }

 private:
  ByteView read_wide(std::uint64_t offset, std::size_t size) const {
    if (!f32_.access) return {static_cast<const std::uint8_t*>(f32_.data) + offset, size};
    thread_local Bytes buffer;
    buffer.resize(size);
    f32_.access->read(offset, buffer);
    return buffer;
  }

  TensorView f32_;
};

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

// Quantisers keep weights in small floats, in bytes, or packed into 32-bit words.
bool is_quantised(std::string_view name, std::string_view dtype) {
  return dtype.starts_with("F8") || dtype.starts_with("F6") || dtype == "F4" || dtype == "I8" ||
         dtype == "U8" || (dtype == "I32" && name.find("weight") != std::string_view::npos);
}

bool is_named_as_scale(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('.') + 1);
  return std::ranges::any_of(std::array{"scale", "absmax", "quant_map"},
                             [&](const char* word) { return last.find(word) != std::string_view::npos; });
}

// A scale in the same module as the tensor, or null.
const TensorEntry* scale_beside(const TensorEntry& tensor, const Layout& layout) {
  const std::string module = tensor.name.substr(0, tensor.name.rfind('.') + 1);
  for (auto other = std::ranges::lower_bound(layout.tensors(), module, {}, &TensorEntry::name);
       other != layout.tensors().end() && other->name.starts_with(module); ++other) {
    if (is_named_as_scale(other->name)) return &*other;
  }
  return nullptr;
}

// The names of the scales, if any of the tensors is quantised.
std::set<std::string> quantisation_scales(const TensorViews& tensors) {
  std::set<std::string> scales;
  if (std::ranges::none_of(tensors,
                           [](const TensorView& view) { return is_quantised(view.name, view.dtype); }))
    return scales;
  for (const TensorView& view : tensors) {
    if (is_named_as_scale(view.name)) scales.insert(view.name);
  }
  return scales;
}

// Throws `usage` if `view` cannot take the place of `entry` among the other tensors and files of `base`.
// `keeps_config` says that the step has the base's config.json.
void check_fits_base(const TensorView& view, const TensorEntry& entry, const Layout& base,
                     bool keeps_config) {
  const auto refuse = [&](std::string_view why) {
    fail(ErrorClass::usage, "tensor {} is {}, but the base has it as {}; {}", quote(entry.name),
         describe_type(view.dtype, view.shape), describe_type(entry.dtype, entry.shape), why);
  };
  if (view.size == 0 && entry.size != 0) refuse("gather sharded parameters first, as under DeepSpeed ZeRO-3");
  if (view.dtype != entry.dtype && is_quantised(entry.name, entry.dtype)) {
    if (const TensorEntry* scale = scale_beside(entry, base)) {
      refuse(fmt::format("a loader would scale it by {}, so quantise it, or use a base that is not quantised",
                         quote(scale->name)));
    }
  }
  if (!keeps_config) return;
  if (view.shape != entry.shape ||
      is_quantised(entry.name, view.dtype) != is_quantised(entry.name, entry.dtype))
    refuse("the base's config.json would not load it, so give the new config.json among the files");
}

class Caster {
 public:
  Caster(const TensorViews& tensors, const Arrangement& arrangement)
      : arrangement_(arrangement), scales_(quantisation_scales(tensors)) {}

  TensorView operator()(const TensorView& view) const {
    const bool is_spared = scales_.contains(view.name) || arrangement_.keep_f32.contains(view.name);
    if (!arrangement_.cast_to_bf16 || view.dtype != "F32" || is_spared) return view;
    return {.name = view.name,
            .dtype = "BF16",
            .shape = view.shape,
            .size = view.size / 2,
            .access = std::make_shared<NarrowingAccess>(view)};
  }

 private:
  const Arrangement& arrangement_;
  std::set<std::string> scales_;
};

Draft draft_new_files(const TensorViews& tensors, const Arrangement& arrangement) {
  check_views(tensors);
  const Caster cast(tensors, arrangement);
  const auto& paths = arrangement.tensor_files;
  Draft draft;
  for (const TensorView& view : tensors) {
    const bool has_own_file = paths && paths->contains(view.name);
    draft[has_own_file ? paths->at(view.name) : arrangement.weights_file].add({.name = view.name},
                                                                              cast(view));
  }
  for (auto& [path, file] : draft) {
    file.kind = FileKind::safetensors;
    file.write_header();
  }
  return draft;
}

Draft draft_like(const fs::path& path, const TensorViews& tensors, const Arrangement& arrangement,
                 bool has_new_config, std::span<const std::string> exclude, const Runtime& runtime) {
  const std::shared_ptr<LocalCheckpoint> like =
      open_folder(path, Safetensors::keep, arrangement, exclude, runtime);
  const Layout& layout = like->layout();
  const NameMatch match = match_names(layout, tensors);
  if (!match.unplaced.empty()) {
    fail(ErrorClass::usage, "the safetensors files of {} have no tensor {}; rename it or leave it out",
         quote(path.native()), quote(match.unplaced.front()->name));
  }
  const bool has_bf16 = std::ranges::count(layout.tensors(), "BF16", &TensorEntry::dtype) != 0;
  const bool keeps_config = !has_new_config && layout.find_file(kConfigFile);
  const Caster cast(tensors, arrangement);
  std::vector<DraftFile> files(layout.files().size());
  std::vector<bool> header_fits(files.size(), true);
  std::vector<std::string_view> carried;
  for (std::size_t i = 0; i < match.views.size(); ++i) {
    const TensorEntry& entry = layout.tensors()[i];
    TensorView view = stored_view(like, i);
    if (match.views[i] != nullptr) {
      view = has_bf16 && entry.dtype == "F32" ? *match.views[i] : cast(*match.views[i]);
      check_fits_base(view, entry, layout, keeps_config);
    } else {
      view.dtype = entry.dtype;
      view.shape = entry.shape;
      carried.push_back(entry.name);
    }
    files[entry.file].add(entry, std::move(view));
    if (files[entry.file].entries.back() != entry) header_fits[entry.file] = false;
  }
  if (!carried.empty()) {
    notify(runtime, NoticeKind::assumed,
           fmt::format("{} of the tensors of {} were not given, such as {}; they keep their values",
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
  if (draft[path].kind == FileKind::safetensors || is_safetensors_name(path))
    fail(ErrorClass::usage, "{} cannot be carried as a file; give its tensors instead", quote(path));
  draft[path].own_bytes = std::move(bytes);
}

void add_files_of(const fs::path& path, const Arrangement& arrangement, std::span<const std::string> exclude,
                  Draft& draft, const Runtime& runtime) {
  const std::shared_ptr<LocalCheckpoint> source =
      open_folder(path, Safetensors::leave_out, arrangement, exclude, runtime);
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
    throw error.with_class(ErrorClass::usage);
  }
  TensorViews items;
  for (const TensorEntry& entry : layout->tensors())
    items.push_back(std::move(draft[layout->files()[entry.file].path].tensors.at(entry.name)));
  for (const FileEntry& file : layout->files()) items.push_back(std::move(draft[file.path].own_bytes));
  return {std::move(layout), std::move(items)};
}

}  // namespace

std::map<std::string, std::string> tensors_of_base(const fs::path& base) {
  // arrange() does the checks, with the store's exclusions.
  const LocalCheckpoint checkpoint(base, LocalCheckpoint::Purpose::base,
                                   {weights_in(base, Safetensors::keep)});
  const Layout& layout = checkpoint.layout();
  std::map<std::string, std::string> files;
  for (std::size_t i = 0; i < layout.tensors().size(); ++i)
    files[memory_name(layout, i)] = layout.files()[layout.tensors()[i].file].path;
  return files;
}

TensorCheckpoint arrange(const TensorViews& tensors, const Arrangement& arrangement, const Runtime& runtime,
                         std::span<const std::string> exclude) {
  if (tensors.empty() && !arrangement.tensor_files) fail(ErrorClass::usage, "no tensors were given");
  Draft files;
  const auto add_contents = [&](const std::map<std::string, Bytes>& contents) {
    for (const auto& [path, bytes] : contents) {
      refuse_private_key(path, bytes);
      add_plain_file(files, path, {.data = bytes.data(), .size = bytes.size()});
    }
  };
  add_contents(arrangement.default_files);
  std::erase_if(files, [&](const auto& file) { return path_matches(exclude, file.first); });
  for (const fs::path& source : arrangement.file_sources)
    add_files_of(source, arrangement, exclude, files, runtime);
  add_contents(arrangement.files);
  Draft draft = arrangement.like ? draft_like(*arrangement.like, tensors, arrangement,
                                              files.contains(kConfigFile), exclude, runtime)
                                 : draft_new_files(tensors, arrangement);
  for (auto& [path, file] : files) add_plain_file(draft, path, std::move(file.own_bytes));
  return finish_draft(draft);
}

}  // namespace pulsepack

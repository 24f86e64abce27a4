#include "checkpoint/local_checkpoint.h"

#include <algorithm>
#include <map>
#include <thread>

#include "base/fail.h"
#include "base/file_lock.h"
#include "base/text.h"
#include "checkpoint/file_set.h"
#include "checkpoint/private_keys.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/state_folder.h"
#include "format/limits.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// The directory that `pull` keeps and that `path` is, or lies in. Empty if there is none.
std::optional<fs::path> pulled_directory_around(const fs::path& path) {
  std::error_code ignored;
  for (fs::path folder = fs::canonical(path, ignored); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (is_present(state_folder_of(folder))) return folder;
  }
  return std::nullopt;
}

std::optional<FileLock> lock_against_pull(const fs::path& directory) {
  constexpr auto kPatience = std::chrono::seconds(2);
  std::optional<FileLock> lock(File::open_if_exists(commit_lock_of(directory)));
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (lock && !lock->try_lock(FileLock::Kind::shared)) {
    if (std::chrono::steady_clock::now() > deadline) {
      fail(ErrorClass::busy, "a pull is updating {}; try again when it is done", quote(directory.string()));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (status_of(journal_of(directory))) {
    fail(ErrorClass::torn, {Advice::pull_again}, "{} is between two steps, because a pull was cut off",
         quote(directory.string()));
  }
  return lock;
}

bool blames_contents(const Error& error) {
  return error.error_class() == ErrorClass::bad_checkpoint || error.error_class() == ErrorClass::limit;
}

}  // namespace

struct LocalCheckpoint::State {
  explicit State(const fs::path& path) : root(path) {
    if (!is_link(path) && !status_of(path)) {
      fail(ErrorClass::not_found, "there is no checkpoint at {}", quote(path.string()));
    }
    is_single_file = !is_folder(path);
    if (status_of((is_single_file ? directory_of(path) : path) / kUnfinishedMarker)) {
      fail(ErrorClass::torn, "{} is not whole, because the command that wrote it was cut off; run that again",
           quote(path.string()));
    }
    if (const auto directory = pulled_directory_around(path)) commit_lock = lock_against_pull(*directory);
  }

  File open(std::uint32_t index) const {
    std::optional<File> file = File::open_if_exists(entries[index].location);
    if (!file) fail_changed(entries[index].location, "vanished");
    check_same_file(entries[index], file->status());
    return std::move(*file);
  }

  void read(std::uint32_t index, std::uint64_t offset, MutableByteView out) {
    if (open_files.get(index)->read_some_at(offset, out) != out.size()) {
      fail_changed(entries[index].location, "shrank");
    }
  }

  const ContainerFile& as_container(std::uint32_t index) {
    const ContainerFile file{entries[index].status.size, std::bind_front(&State::read, this, index)};
    return containers.try_emplace(index, file).first->second;
  }

  void refuse_private_keys() {
    Bytes start;
    for (std::uint32_t i = 0; i < entries.size(); ++i) {
      start.resize(std::min(entries[i].status.size, kSearchedForKeys));
      if (start.empty()) continue;
      read(i, 0, start);
      if (entries[i].status.size > start.size() && is_text(start)) {
        start.resize(std::min(entries[i].status.size, kTextSearchedForKeys));
        read(i, 0, start);
      }
      refuse_private_key(entries[i].location.native(), start);
    }
  }

  FileEntry as_opaque(std::uint32_t index) const {
    const ScannedEntry& entry = entries[index];
    return {entry.path, entry.status.is_regular ? FileKind::opaque : FileKind::empty_directory,
            entry.status.size};
  }

  // Adds the file's tensors to `tensors`, unless it throws.
  FileEntry as_safetensors(std::uint32_t index, std::vector<TensorEntry>& tensors) {
    const std::uint64_t file_size = entries[index].status.size;
    Bytes header(std::min<std::uint64_t>(file_size, kSafetensorsLengthSize));
    read(index, 0, header);
    header.resize(safetensors_header_size(header, file_size));
    read(index, 0, header);
    std::vector<TensorEntry> found = parse_safetensors_header(header, file_size);
    if (tensors.size() + found.size() > limits::kTensors) {
      fail(ErrorClass::limit, "it takes the checkpoint past the limit of {} tensors", limits::kTensors);
    }
    for (TensorEntry& tensor : found) {
      tensor.file = index;
      tensors.push_back(std::move(tensor));
    }
    return {entries[index].path, FileKind::safetensors, header.size()};
  }

  FileEntry parse_by_name(std::uint32_t index, const InputOptions& options,
                          std::vector<TensorEntry>& tensors) {
    const ScannedEntry& entry = entries[index];
    const bool must_parse = is_safetensors_name(entry.path);
    if (!entry.status.is_regular || !(must_parse || is_single_file) ||
        path_matches(options.opaque, entry.path)) {
      return as_opaque(index);
    }
    try {
      return as_safetensors(index, tensors);
    } catch (const Error& error) {
      if (!blames_contents(error)) throw;
      check_same_file(entry, status_of(entry.location));
      if (!must_parse || purpose == Purpose::base) return as_opaque(index);
      fail_because(error, {{Advice::opaque, quote(entry.path)}},
                   "cannot read {} as safetensors: {}; if it is still being saved, wait",
                   quote(entry.location.string()), error.what());
    }
  }

  FileEntry as_listed(std::uint32_t index, const FileEntry& listed, std::vector<TensorEntry>& tensors) {
    const ScannedEntry& entry = entries[index];
    try {
      FileEntry file =
          listed.kind == FileKind::safetensors ? as_safetensors(index, tensors) : as_opaque(index);
      if (file.own_size != listed.own_size) {
        fail(ErrorClass::bad_checkpoint, "{} has {} bytes, not {}",
             file.kind == FileKind::safetensors ? "its header" : "it", file.own_size, listed.own_size);
      }
      file.segments = listed.segments;
      file.plain_hash = listed.plain_hash;
      return file;
    } catch (const Error& error) {
      if (!blames_contents(error)) throw;
      check_same_file(entry, status_of(entry.location));
      fail_because(error.with_class(ErrorClass::wrong_base), {},
                   "{} is not the file that the delta was made from: {}", quote(entry.location.string()),
                   error.what());
    }
  }

  ScannedEntry find_listed(const FileEntry& listed) const {
    check_path(listed.path);
    // An empty directory holds no bytes for a delta, so it may be absent.
    if (listed.kind == FileKind::empty_directory) return {listed.path, root / listed.path, {}};
    const fs::path location = is_single_file ? root : root / listed.path;
    const std::optional<FileStatus> status = status_of(location);
    if (!status || !status->is_regular) {
      fail(ErrorClass::wrong_base, "the delta was made from a checkpoint with the file {}, which is absent",
           quote(location.string()));
    }
    return {listed.path, location, *status};
  }

  fs::path root;
  Purpose purpose = Purpose::base;
  Links links = Links::usable;
  bool is_single_file = false;
  std::optional<FileLock> commit_lock;
  std::optional<std::vector<std::string>> scanned_except;  // the exclusions, if `entries` come from a scan
  std::vector<ScannedEntry> entries;                       // in the order of the layout's files
  std::vector<std::string> excluded;
  std::vector<std::string> excused;
  std::vector<std::string> only;
  std::map<std::uint32_t, ContainerFile> containers;
  FileSet open_files{[this](std::uint32_t index) { return open(index); }};
  Layout layout;
};

LocalCheckpoint::LocalCheckpoint(const fs::path& path, const InputOptions& options,
                                 std::vector<std::string> only, Purpose purpose)
    : state_(std::make_unique<State>(path)) {
  state_->only = std::move(only);
  state_->purpose = purpose;
  if (purpose != Purpose::base) state_->links = links_of(options);
  std::vector<ScannedEntry>& entries = state_->entries;
  if (!is_single_file()) {
    state_->scanned_except = options.exclude;
    entries = scan_directory(path, options.exclude, &state_->excluded, state_->only, state_->links);
  } else if (!path_matches(options.exclude, path.filename())) {
    entries = {scan_file(path)};
  }
  if (std::ranges::none_of(entries, [](const ScannedEntry& entry) { return entry.status.is_regular; })) {
    fail(ErrorClass::bad_checkpoint, "the checkpoint {} holds no files{}", quote(path.string()),
         options.exclude.empty() ? "" : " that are not excluded");
  }
  wait_until_writes_show(entries);
  if (purpose == Purpose::upload) state_->refuse_private_keys();
  if (purpose != Purpose::base) {
    state_->excused = check_is_whole(entries, options, is_single_file(),
                                     std::bind_front(&State::as_container, state_.get()));
    state_->open_files.close_all();
  }

  std::vector<FileEntry> files;
  std::vector<TensorEntry> tensors;
  for (std::uint32_t i = 0; i < entries.size(); ++i)
    files.push_back(state_->parse_by_name(i, options, tensors));
  state_->layout = Layout::from_unsorted(std::move(files), std::move(tensors));
}

LocalCheckpoint::LocalCheckpoint(const fs::path& path, const std::vector<FileEntry>& files)
    : state_(std::make_unique<State>(path)) {
  if (is_single_file() && (files.size() != 1 || files[0].kind == FileKind::empty_directory)) {
    fail(ErrorClass::wrong_base, "{} is one file, but the delta was made from a directory",
         quote(path.string()));
  }
  std::vector<FileEntry> found = files;
  std::ranges::sort(found, {}, &FileEntry::path);
  for (const FileEntry& listed : found) state_->entries.push_back(state_->find_listed(listed));
  wait_until_writes_show(state_->entries);

  std::vector<TensorEntry> tensors;
  for (std::uint32_t i = 0; i < found.size(); ++i) found[i] = state_->as_listed(i, found[i], tensors);
  state_->layout = Layout::from_unsorted(std::move(found), std::move(tensors));
}

LocalCheckpoint::~LocalCheckpoint() = default;

std::vector<FileEntry> LocalCheckpoint::files_with_segments(std::span<const std::string> opaque) const {
  std::vector<FileEntry> files = layout().files();
  for (std::uint32_t i = 0; i < files.size(); ++i) {
    if (files[i].kind != FileKind::opaque || path_matches(opaque, files[i].path)) continue;
    files[i].segments = find_segments(state_->as_container(i));
  }
  return files;
}

void LocalCheckpoint::cut_as(const std::vector<FileEntry>& files) {
  const auto shape = [](const FileEntry& file) { return std::tie(file.path, file.kind, file.own_size); };
  if (files != layout().files() && std::ranges::equal(files, layout().files(), {}, shape, shape))
    state_->layout = Layout(files, layout().tensors());
}

bool LocalCheckpoint::is_single_file() const { return state_->is_single_file; }

const std::vector<ScannedEntry>& LocalCheckpoint::entries() const { return state_->entries; }

const std::vector<std::string>& LocalCheckpoint::excluded() const { return state_->excluded; }

const std::vector<std::string>& LocalCheckpoint::excused() const { return state_->excused; }

const Layout& LocalCheckpoint::layout() const { return state_->layout; }

ByteView LocalCheckpoint::read(std::uint64_t block, MutableByteView scratch) {
  const BlockPlace place = state_->layout.place_of(block);
  state_->read(place.file, place.file_offset, scratch);
  return scratch;
}

void LocalCheckpoint::check_unchanged() const {
  const std::vector<ScannedEntry>& before = state_->entries;
  for (const ScannedEntry& entry : before) {
    if (entry.status.is_regular) check_same_file(entry, status_of(entry.location));
  }
  if (!state_->scanned_except) return;
  const std::vector<ScannedEntry> now =
      scan_directory(state_->root, *state_->scanned_except, nullptr, state_->only, state_->links);
  for (const ScannedEntry& entry : now) {
    const std::optional<std::uint32_t> known = layout().find_file(entry.path);
    if (!known || before[*known].status.is_regular != entry.status.is_regular) {
      fail_changed(entry.location, "appeared");
    }
  }
  if (now.size() != before.size()) fail_changed(state_->root, "lost a directory");
}

}  // namespace pulsepack

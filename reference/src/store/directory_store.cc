#include "store/directory_store.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/runtime.h"
#include "base/text.h"
#include "store/object_rules.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kReadPieceSize = 256 * kKiB;

// Empty if the directory is not there.
std::vector<std::string> names_in(const fs::path& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory) {
    fail(ErrorClass::io, "cannot list {}: {}", quote(directory.string()), error.message());
  }
  return names;
}

// Includes what a first writer leaves while it runs, or when it is killed.
bool may_be_in_new_store(std::string_view name) {
  constexpr std::array<std::string_view, 9> kNames = {"anchors",   "deltas",    "manifests",
                                                      "pages",     "probes",    "contributions",
                                                      "snapshots", "chain.tmp", "lost+found"};
  return name.starts_with('.') || std::ranges::find(kNames, name) != kNames.end();
}

class DirectoryStore final : public Store {
 public:
  DirectoryStore(fs::path root, Runtime runtime) : root_(std::move(root)), runtime_(std::move(runtime)) {}

  std::string location() const override { return root_; }

  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override {
    check_range(key, range);
    const auto object = open_object(key);
    if (!object) fail_absent(*this, key);
    if (object->size < range.offset + range.size) fail_too_short(*this, key, range);
    Bytes buffer(std::min(range.size, kReadPieceSize));
    for (std::uint64_t done = 0; done < range.size; done += buffer.size()) {
      throw_if_cancelled(runtime_);
      buffer.resize(std::min(range.size - done, kReadPieceSize));
      blaming(key, [&] { object->file.read_at(range.offset + done, buffer); });
      sink(buffer);
    }
  }

  // The version comes from the content, because two quick commits can share an inode, a size and a time.
  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override {
    const auto object = open_object(key);
    if (!object) return {};
    if (object->size > max_size) fail_too_large(*this, key, max_size);
    Bytes bytes(object->size);
    blaming(key, [&] { object->file.read_at(0, bytes); });
    ObjectVersion version = version_from_content(bytes);
    // A writer that was killed, or whose sync failed, leaves a commit that a power cut would take back.
    if (is_mutable_key(key) && version != known && ::access(root_.c_str(), R_OK | W_OK) == 0)
      blaming(key, [&] { sync_directory(root_); });
    return unless_known(std::move(bytes), std::move(version), known);
  }

  std::optional<std::uint64_t> size_of(const std::string& key) override {
    const fs::path path = path_of(key);
    const auto status = blaming(key, [&] { return status_of(path); });
    if (!status || !status->is_regular) return std::nullopt;
    return status->size;
  }

  void put(const std::string& key, ByteView bytes) override {
    const fs::path path = path_of(key);
    throw_if_cancelled(runtime_);
    std::array<std::uint8_t, 6> noise{};
    fill_random({}, noise);
    blaming(key, [&] {
      make_directories(path.parent_path());
      // A valid key that starts with the object's own, so that a sweep finds what a kill leaves.
      write(key, bytes, fmt::format("{}.{}.tmp", path.string(), to_hex(noise)));
    });
  }

  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override {
    const fs::path path = path_of(key);
    return blaming(key, [&] {
      if (expected && !status_of(path)) return false;
      make_directories(path.parent_path());
      const File lock = lock_beside(path);
      if (expected ? get(key, UINT64_MAX, expected).state != VersionedObject::State::unchanged
                   : status_of(path).has_value()) {
        return false;
      }
      // A writer that was killed may have made the root without syncing its name.
      const fs::path outside = directory_of(root_);
      if (!expected && ::access(outside.c_str(), R_OK) == 0) sync_directory(outside);
      // Only the lock's holder writes it, so one name will do, and kills cannot pile files up.
      const fs::path temporary = path.string() + ".tmp";
      remove_file(temporary);
      write(key, bytes, temporary);
      return true;
    });
  }

  void remove(const std::string& key) override {
    const fs::path path = path_of(key);
    blaming(key, [&] { remove_file(path); });
  }

  void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) override {
    check_key_prefix(prefix);
    const auto offer = [&](const std::string& key) {
      throw_if_cancelled(runtime_);
      if (!key.starts_with(prefix) || !is_valid_key(key)) return;
      if (const auto size = size_of(key)) visit({key, *size});
    };
    for (const std::string& name : names_in(root_)) {
      offer(name);
      const std::string folder = name + "/";
      if (!is_valid_key(name) || !(folder.starts_with(prefix) || prefix.starts_with(folder))) continue;
      for (const std::string& inner : names_in(root_ / name)) offer(folder + inner);
    }
  }

  bool honours_preconditions() override { return true; }
  unsigned parallelism() const override { return std::clamp(thread_count(runtime_), 2U, 8U); }

 private:
  struct OpenObject {
    File file;
    std::uint64_t size;
  };

  fs::path path_of(const std::string& key) const {
    check_key(key);
    return root_ / key;
  }

  std::optional<OpenObject> open_object(const std::string& key) const {
    const fs::path path = path_of(key);
    return blaming(key, [&]() -> std::optional<OpenObject> {
      auto file = File::open_if_exists(path);
      if (!file) return std::nullopt;
      const FileStatus status = file->status();
      if (!status.is_regular) return std::nullopt;
      return OpenObject{std::move(*file), status.size};
    });
  }

  void write(const std::string& key, ByteView bytes, const fs::path& temporary) const {
    PendingFile file(root_ / key, temporary);
    file.append(bytes);
    file.commit();
    // Another writer may have made the folder, and not yet synced its name.
    if (!is_mutable_key(key)) sync_directory(root_);
  }

  // The lock dies with its holder. It is on a file, as NFS does not share locks on directories.
  File lock_beside(const fs::path& path) const {
    File file = File::open_for_update(path.parent_path() / ".lock");
    while (!file.try_lock(File::Lock::exclusive)) {
      throw_if_cancelled(runtime_);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return file;
  }

  fs::path root_;
  Runtime runtime_;
};

}  // namespace

std::shared_ptr<Store> open_directory_store(const fs::path& root, const Runtime& runtime) {
  std::error_code error;
  fs::path absolute = fs::absolute(root, error);
  if (error) fail(ErrorClass::io, "cannot locate {}: {}", quote(root.string()), error.message());
  if (!absolute.has_filename()) absolute = absolute.parent_path();
  return std::make_shared<DirectoryStore>(std::move(absolute), runtime);
}

std::optional<fs::path> directory_of_store(const Store& store) {
  if (dynamic_cast<const DirectoryStore*>(&store) == nullptr) return std::nullopt;
  return store.location();
}

void check_fit_for_new_store(const Store& store) {
  const std::optional<fs::path> root = directory_of_store(store);
  if (!root) return;
  // A racing writer has made it a store by now, or trainers of PULSELoCo have.
  std::vector<std::string> names = names_in(*root);
  if (std::ranges::count(names, "chain") + std::ranges::count(names, "rounds") > 0) return;
  std::erase_if(names, may_be_in_new_store);
  if (names.empty()) return;
  fail(ErrorClass::usage,
       "{} is no store, and already holds {}; check the order of the arguments, or name a new or empty "
       "directory",
       quote(root->string()), quote(std::ranges::min(names)));
}

}  // namespace pulsepack

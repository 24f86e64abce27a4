#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/file_lock.h"
#include "base/runtime.h"
#include "base/text.h"
#include "store/back_ends.h"
#include "store/object_rules.h"
#include "store/relative_paths.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kReadPieceSize = 256 * kKiB;
// Space that the lock file keeps for the chain, since a prune must commit before it may delete anything.
constexpr std::uint64_t kReserveSize = 256 * kKiB;
constexpr std::string_view kLockName = ".lock";

// A folder may have many entries, of which a listing wants few. So no path is made of the others.
std::vector<std::string> names_in(const fs::path& folder, std::string_view prefix) {
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), ::closedir);
  if (!stream && (errno == ENOENT || errno == ENOTDIR)) return {};
  if (!stream) fail_io("list", folder);
  std::vector<std::string> names;
  errno = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
  for (const dirent* entry = nullptr; (entry = ::readdir(stream.get())) != nullptr; errno = 0) {
    const std::string_view name = entry->d_name;
    if (name.starts_with(prefix) && name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) fail_io("list", folder);
  return names;
}

class DirectoryStore final : public Store {
 public:
  DirectoryStore(fs::path root, Runtime runtime, NetworkOptions network)
      : root_(std::move(root)), runtime_(std::move(runtime)), network_(std::move(network)) {}

  std::string location() const override { return escape(root_.native()); }

  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override {
    check_range(key, range);
    const auto object = open_object(key);
    if (!object) fail_absent(*this, key);
    if (object->size < range.offset + range.size) fail_too_short(*this, key, range);
    Bytes buffer(std::min(range.size, kReadPieceSize));
    for (std::uint64_t done = 0; done < range.size; done += buffer.size()) {
      throw_if_cancelled(runtime_);
      buffer.resize(std::min(range.size - done, kReadPieceSize));
      with_error_context(key, [&] { object->file.read_at(range.offset + done, buffer); });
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
    with_error_context(key, [&] { object->file.read_at(0, bytes); });
    ObjectVersion version = version_from_content(bytes);
    // A writer that was killed, or whose sync failed, leaves a commit that a power cut would take back.
    if (is_mutable_key(key) && version != known && ::access(root_.c_str(), R_OK | W_OK) == 0)
      with_error_context(key, [&] { sync_directory(root_); });
    return unless_known(std::move(bytes), std::move(version), known);
  }

  std::optional<std::uint64_t> size_of(const std::string& key) override {
    const fs::path path = path_of(key);
    const auto status = with_error_context(key, [&] { return status_of(path); });
    if (!status || !status->is_regular) return std::nullopt;
    return status->size;
  }

  void put(const std::string& key, ByteView bytes) override {
    const fs::path path = path_of(key);
    throw_if_cancelled(runtime_);
    std::array<std::uint8_t, 6> noise{};
    fill_random({}, noise);
    with_error_context(key, [&] {
      make_directories(path.parent_path());
      // A valid key that starts with the object's own, so that a sweep finds what a kill leaves.
      write(key, bytes, fmt::format("{}.{}{}", path.string(), to_hex(noise), kTemporaryKeySuffix));
    });
  }

  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override {
    const fs::path path = path_of(key);
    return with_error_context(key, [&] {
      if (expected && !status_of(path)) return false;
      make_directories(path.parent_path());
      const FileLock lock = lock_beside(path);
      if (expected ? get(key, UINT64_MAX, expected).state != VersionedObject::State::unchanged
                   : status_of(path).has_value()) {
        return false;
      }
      // A writer that was killed may have made the root without syncing its name.
      const fs::path outside = directory_of(root_);
      if (!expected && ::access(outside.c_str(), R_OK) == 0) sync_directory(outside);
      // Only the lock's holder writes it, so one name will do, and kills cannot pile files up.
      const fs::path temporary = path.string().append(kTemporaryKeySuffix);
      remove_file(temporary);
      write(key, bytes, temporary);
      if (key == kChainKey) lock.file().reserve(kReserveSize);
      return true;
    });
  }

  void remove(const std::string& key) override {
    const fs::path path = path_of(key);
    with_error_context(key, [&] { remove_file(path); });
  }

  void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) override {
    check_key_prefix(prefix);
    const auto offer = [&](const std::string& key) {
      throw_if_cancelled(runtime_);
      if (!key.starts_with(prefix) || !is_valid_key(key)) return;
      if (const auto size = size_of(key)) visit({key, *size});
    };
    for (const fs::path& entry : entries_of(root_)) {
      const std::string name = entry.filename();
      offer(name);
      const std::string folder = name + "/";
      if (!is_valid_key(name) || !(folder.starts_with(prefix) || prefix.starts_with(folder))) continue;
      for (const std::string& inner : names_in(entry, prefix.substr(std::min(prefix.size(), folder.size()))))
        offer(folder + inner);
    }
  }

  StoreCapabilities capabilities() const override {
    return {.directory = root_, .needs_probe = false, .may_replace_absent = false};
  }
  bool honours_preconditions() override { return FileLock::is_supported_in(root_, root_ / kLockName); }
  unsigned parallelism() const override { return std::clamp(thread_count(runtime_), 2U, 8U); }
  NetworkOptions network() const override { return network_; }

  std::shared_ptr<Store> open_relative(const std::string& path) const override {
    const std::optional<fs::path> other = follow_directory_path(root_, path);
    return other ? std::make_shared<DirectoryStore>(*other, runtime_, network_) : nullptr;
  }

  std::vector<std::string> list_folders() override {
    std::vector<std::string> names = names_in(root_, "");
    std::erase_if(names, [&](const std::string& name) { return !is_folder(root_ / name); });
    return names;
  }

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
    return with_error_context(key, [&]() -> std::optional<OpenObject> {
      auto file = File::open_if_exists(path);
      if (!file) return std::nullopt;
      const FileStatus status = file->status();
      if (!status.is_regular) return std::nullopt;
      return OpenObject{std::move(*file), status.size};
    });
  }

  void write(const std::string& key, ByteView bytes, const fs::path& temporary) const {
    const auto attempt = [&] {
      PendingFile file(root_ / key, temporary);
      file.append(bytes);
      file.commit();
    };
    try {
      attempt();
    } catch (const Error& error) {
      if (!is_disk_full(error) || (key != kChainKey && !key.starts_with(kPageFolder)) || !release_reserve())
        throw;
      attempt();
    }
    // Another writer may have made the folder, and not yet synced its name.
    if (!is_mutable_key(key)) sync_directory(root_);
  }

  // False if that freed nothing.
  bool release_reserve() const {
    const File lock = File::open_for_update(root_ / kLockName);
    if (!lock.takes_space()) return false;
    lock.resize(0);
    return true;
  }

  // The lock dies with its holder. It is on a file, as NFS does not share locks on directories.
  FileLock lock_beside(const fs::path& path) const {
    FileLock lock(File::open_for_update(path.parent_path() / kLockName));
    while (!lock.try_lock(FileLock::Kind::exclusive)) {
      throw_if_cancelled(runtime_);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return lock;
  }

  fs::path root_;
  Runtime runtime_;
  NetworkOptions network_;
};

}  // namespace

std::shared_ptr<Store> open_directory_store(const fs::path& root, const Runtime& runtime,
                                            const NetworkOptions& network) {
  std::error_code error;
  fs::path absolute = fs::absolute(root, error);
  if (error) fail(ErrorClass::io, "cannot locate {}: {}", quote(root.string()), error.message());
  if (!absolute.has_filename()) absolute = absolute.parent_path();
  return std::make_shared<DirectoryStore>(std::move(absolute), runtime, network);
}

}  // namespace pulsepack

#include "follow/shared_memory.h"

#include <sys/mman.h>

#include <fstream>
#include <regex>

#include "base/bytes.h"
#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "base/usable_memory.h"

namespace pulsepack {
namespace {

// Machines may share the folder, and the numbers in a note mean something only until a reboot.
std::string boot_id() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

// As /proc numbers it, which in some containers is not what getpid() says.
std::string own_process() {
  std::error_code error;
  const fs::path number = fs::read_symlink("/proc/self", error);
  if (error) fail(ErrorClass::unsupported, "ranks cannot share memory without /proc: {}", error.message());
  return number;
}

std::string identity_of(const FileStatus& file) { return fmt::format("{}-{}", file.device, file.inode); }

// The file that a note leads to, if it has that name and this process can reach it.
std::optional<File> follow_note(const std::string& note, const std::string& name, std::uint64_t size) {
  static const std::regex form(R"((.*)\.(\d{1,9})\.(\d{1,9})\.(\d+-\d+)\.holder)");
  std::smatch part;
  if (!std::regex_match(note, part, form) || part[1] != name) return std::nullopt;
  // In another container the same numbers lead to somebody else's file, which must not even be opened.
  const auto is_meant = [&](const FileStatus& file) {
    return identity_of(file) == part[4] && file.size == size;
  };
  try {
    const auto status = status_of(fs::path("/proc") / part.str(2) / "fd" / part.str(3));
    if (!status || !is_meant(*status)) return std::nullopt;
    File file = File::open_descriptor_of(part[2], std::stoi(part[3]));
    if (is_meant(file.status())) return file;
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::io) throw;
  }
  return std::nullopt;
}

std::optional<File> find_shared(const fs::path& folder, const std::string& name, std::uint64_t size,
                                const Runtime& runtime) {
  bool has_holder = false;
  for (const fs::path& note : entries_of(folder)) {
    if (!note.filename().native().starts_with(name)) continue;
    if (std::optional<File> file = follow_note(note.filename(), name, size)) return file;
    has_holder = true;
  }
  if (has_holder) {
    notify(runtime, NoticeKind::fallback,
           "another process has this model in memory, but /proc does not show its files, as happens across "
           "containers and after a change of user; keeping a second copy");
  }
  return std::nullopt;
}

File create_shared(const fs::path& folder, const SharedMemory::Request& request, const Runtime& runtime) {
  try {
    // Past a control group's limit the kernel kills, and the engine needs some room too.
    if (const std::uint64_t room = usable_memory(); request.size > room - room / 5) {
      fail(ErrorClass::io, "a copy of the model needs {} MiB of memory, and only {} MiB are free",
           divide_up(request.size + request.size / 4, kMiB), room / kMiB);
    }
    File file = File::in_memory();
    // Before the slow part, or the child of a fork() during it would keep the memory for as long as it lives.
    file.make_private();
    file.resize(request.size);
    file.allocate(request.dense_size);
    return file;
  } catch (const Error& error) {
    fall_back(Supplier::scratch, error, runtime,
              fmt::format("keeping the copy on the disk of {}, where each step rewrites it",
                          quote(folder.native())));
  }
  File file = File::scratch(folder);
  file.resize(request.size);
  return file;
}

}  // namespace

void remove_abandoned_notes(const fs::path& folder) {
  for (const fs::path& note : entries_of(folder)) {
    if (note.extension() == ".holder" &&
        FileLock(File::open_for_update(note)).try_lock(FileLock::Kind::exclusive))
      remove_file(note);
  }
}

SharedMemory::SharedMemory(const fs::path& folder, const Request& request, const Runtime& runtime) {
  const std::string name = fmt::format("{}.{}", request.name, boot_id());
  file_ = find_shared(folder, name, request.size, runtime);
  if (!file_) file_ = create_shared(folder, request, runtime);
  file_->make_private();
  note_path_ = folder / fmt::format("{}.{}.{}.{}.holder", name, own_process(), file_->descriptor(),
                                    identity_of(file_->status()));
  leave_note();
  map_if_in_memory(request.dense_size);
}

void SharedMemory::leave_note() {
  if (note_ && status_of(note_path_)) return;
  note_.emplace(File::open_for_update(note_path_));
  if (!note_->try_lock(FileLock::Kind::shared))
    fail(ErrorClass::busy, "another process has locked {}", quote(note_path_.native()));
}

SharedMemory::~SharedMemory() {
  if (!is_joined()) return;
  discard(note_path_);
  if (!mapping_.empty()) ::munmap(mapping_.data(), mapping_.size());
}

// Only a file in memory has its space already. A mapping of one on a full file system would raise SIGBUS.
void SharedMemory::map_if_in_memory(std::uint64_t size) {
  try {
    if (file_->status().device != File::in_memory().status().device) return;
  } catch (const Error&) {
    return;
  }
  void* const address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_->descriptor(), 0);
  if (address == MAP_FAILED) return;
  ::madvise(address, size, MADV_DONTFORK);
  ::madvise(address, size, MADV_DONTDUMP);
  mapping_ = {static_cast<std::uint8_t*>(address), size};
}

ByteView SharedMemory::view(std::uint64_t offset, MutableByteView scratch) const {
  if (!mapping_.empty()) return mapping_.subspan(offset, scratch.size());
  file_->read_at(offset, scratch);
  return scratch;
}

void SharedMemory::change(std::uint64_t offset, std::size_t size, BlockChange change) const {
  if (change.positions.empty()) return file_->write_at(offset, change.values);
  if (!mapping_.empty()) return change.apply_to(mapping_.subspan(offset, size));
  Bytes block(size);
  file_->read_at(offset, block);
  change.apply_to(block);
  file_->write_at(offset, block);
}

}  // namespace pulsepack

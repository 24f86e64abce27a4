// Bytes that the processes of one user on one machine share. They lie in a file without a name, which the
// kernel frees when the last of those processes ends, however it ends.
#pragma once

#include "base/file_lock.h"
#include "codec/block_change.h"
#include "pulsepack/options.h"

namespace pulsepack {

// Each process that has the file leaves an empty note in `folder`, whose name tells the others where to open
// it. Reads and writes are thread-safe, and a lack of space is an `io` error, never a signal.
class SharedMemory {
 public:
  struct Request {
    std::string name;  // equal names share
    std::uint64_t size = 0;
    std::uint64_t dense_size = 0;  // the front part, which is all used; the rest takes space only as written
  };

  // Joins the others, or starts with zeros. If memory is short, the file lies on the disk of `folder`, with a
  // notice. The caller keeps other processes out of `folder` meanwhile.
  SharedMemory(const fs::path& folder, const Request& request, const Runtime& runtime);
  SharedMemory(const SharedMemory&) = delete;
  ~SharedMemory();

  // False in the child of a fork(), which has to join for itself.
  bool is_joined() const { return note_->is_held(); }
  // Again, if the folder has been emptied. The caller keeps other processes out of it meanwhile.
  void leave_note();
  const File& file() const { return *file_; }
  // The file anew, for a FileLock.
  File reopen() const { return File::open_descriptor_of("self", file_->descriptor()); }

  // These two are for the dense part. The view is of the memory itself, or else `scratch`, filled.
  ByteView view(std::uint64_t offset, MutableByteView scratch) const;
  void change(std::uint64_t offset, std::size_t size, BlockChange change) const;

 private:
  void map_if_in_memory(std::uint64_t size);

  std::optional<File> file_;
  fs::path note_path_;
  std::optional<FileLock> note_;
  MutableByteView mapping_;
};

// Removes the notes of killed processes. The caller keeps other processes out of `folder` meanwhile.
void remove_abandoned_notes(const fs::path& folder);

}  // namespace pulsepack

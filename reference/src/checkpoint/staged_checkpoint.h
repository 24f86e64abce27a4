// A checkpoint that is written under a hidden name, and renamed into place once it is verified.
#pragma once

#include <atomic>

#include "base/file_lock.h"
#include "checkpoint/block_source.h"
#include "checkpoint/file_set.h"

namespace pulsepack {

// read() and write() are thread-safe. What was not committed or kept is removed by the destructor.
class StagedCheckpoint final : public BlockSource {
 public:
  enum class Shape { directory, single_file };

  // Throws `usage` unless `out` can take a checkpoint of this shape.
  static void check_destination(const fs::path& out, Shape shape);

  // Takes over what a killed run left for the same `out`. Throws `busy` if that run is still alive.
  StagedCheckpoint(const fs::path& out, const Layout& layout, Shape shape);
  ~StagedCheckpoint() override;

  const fs::path& path() const { return staging_; }
  // Whether the files may hold anything but zeros.
  bool has_content() const { return has_content_; }

  void write(std::uint64_t block, ByteView bytes);
  ByteView read(std::uint64_t block, MutableByteView scratch) override;

  void commit();
  // Leaves the files for the next run to take over.
  void keep() { owned_ = false; }

 private:
  void lock_staging();
  void take_back_moved_files();
  void check_renaming_works();
  void remove_unlisted_files();
  void create_files();
  void sync_files();
  void move_one_by_one();

  const Layout& layout_;
  Shape shape_;
  fs::path out_;
  fs::path staging_;
  std::optional<FileLock> lock_;
  FileSet files_;
  std::atomic<bool> has_content_ = false;
  bool owned_ = false;
};

}  // namespace pulsepack

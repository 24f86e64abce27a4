// Lets the directory of a fork's follower go back to the origin's blocks, so that it can move to a sibling
// run for the price of the differences. A delta cannot be run backwards, so each update leaves a file of
// payloads that undo it. They are only a cache: each is found by its checksum, and the result is checked like
// any local bytes.
#pragma once

#include <atomic>
#include <mutex>

#include "checkpoint/file_set.h"
#include "format/edge.h"
#include "pipeline/local_blocks.h"

namespace pulsepack {

// Writes the file of one update. Never fails an update: without room on the disk, the way back is given up.
class WayBackWriter {
 public:
  // `from_origin` starts a new way. Otherwise nothing is written unless the directory has one.
  WayBackWriter(const fs::path& directory, const Layout& layout, bool from_origin);
  WayBackWriter(const WayBackWriter&) = delete;
  ~WayBackWriter();

  bool is_writing() const { return file_.has_value(); }
  // Thread-safe.
  void add(std::uint64_t block, ByteView before, ByteView after);
  void finish();

 private:
  const Layout& layout_;
  fs::path folder_;
  bool from_origin_;
  std::uint64_t number_ = 0;
  std::uint64_t room_ = 0;
  std::mutex mutex_;
  std::optional<File> file_;
  std::uint64_t size_ = 0;
  std::atomic<bool> is_given_up_ = false;
};

void forget_way_back(const fs::path& directory);

// The oldest blocks that the directory's files lead back to from `held`, which must outlive this.
class WayBack final : public BlockSource {
 public:
  WayBack(const fs::path& directory, const LocalBlocks& held);

  const LocalBlocks& blocks() const { return oldest_; }
  ByteView read(std::uint64_t block, MutableByteView scratch) override;

 private:
  struct Undo {
    CodedBlock coded;
    std::uint32_t file = 0;
    std::uint64_t offset = 0;
  };

  const LocalBlocks& held_;
  FileSet files_;
  std::map<std::uint64_t, std::vector<Undo>> undos_;  // by block, newest first
  LocalBlocks oldest_{this};
};

}  // namespace pulsepack

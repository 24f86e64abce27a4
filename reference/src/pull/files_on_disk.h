// Reading files that should have a known layout, but that anyone may have changed.
#pragma once

#include "checkpoint/block_source.h"
#include "checkpoint/file_set.h"
#include "pull/records.h"

namespace pulsepack {

class FilesOnDisk final : public Checkpoint {
 public:
  // `locate` turns a checkpoint's path into one to open.
  FilesOnDisk(const Layout& layout, std::function<fs::path(const std::string&)> locate);
  FilesOnDisk(const Layout& layout, const fs::path& directory);
  FilesOnDisk(const FilesOnDisk&) = delete;

  const Layout& layout() const override { return layout_; }
  // Throws `wrong_base` for a file that is absent, short or unreadable.
  ByteView read(std::uint64_t block, MutableByteView scratch) override;

 private:
  const Layout& layout_;
  std::function<fs::path(const std::string&)> locate_;
  FileSet files_;
};

// Differs from an earlier result if one of the files was written, replaced or removed in between.
using FileStamps = std::vector<std::optional<FileStatus>>;
FileStamps stamp_files(const fs::path& directory, std::span<const OwnedFile> files);

}  // namespace pulsepack

#include "pull/files_on_disk.h"

#include "pulsepack/error.h"

namespace pulsepack {

FilesOnDisk::FilesOnDisk(const Layout& layout, std::function<fs::path(const std::string&)> locate)
    : layout_(layout),
      locate_(std::move(locate)),
      files_([this](std::uint32_t file) { return File::open(locate_(layout_.files()[file].path)); }) {}

FilesOnDisk::FilesOnDisk(const Layout& layout, const fs::path& directory)
    : FilesOnDisk(layout, [directory](const std::string& path) { return directory / path; }) {}

ByteView FilesOnDisk::read(std::uint64_t block, MutableByteView scratch) {
  const BlockPlace place = layout_.place_of(block);
  try {
    files_.get(place.file)->read_at(place.file_offset, scratch);
  } catch (const Error& error) {
    throw error.with_class(ErrorClass::wrong_base);
  }
  return scratch;
}

FileStamps stamp_files(const fs::path& directory, std::span<const OwnedFile> files) {
  FileStamps stamps;
  for (const OwnedFile& file : files) {
    std::optional<FileStatus>& stamp = stamps.emplace_back(status_of(directory / file.path));
    // A new hard link changes no byte, and a directory's time follows the user's own files.
    if (stamp) stamp->links = 0;
    if (stamp && !stamp->is_regular) stamp = FileStatus{};
  }
  return stamps;
}

}  // namespace pulsepack

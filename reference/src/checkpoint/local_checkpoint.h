// A checkpoint on disk, as a trainer or a hub client saved it.
#pragma once

#include <memory>

#include "checkpoint/block_source.h"
#include "checkpoint/containers.h"
#include "checkpoint/directory_scan.h"

namespace pulsepack {

class LocalCheckpoint final : public Checkpoint {
 public:
  enum class Purpose {
    upload,   // it must be whole, and hold no private key
    inspect,  // it must be whole
    base,     // it may be incomplete, since any block that it has saves a download
  };

  // Scans a directory or one file, and reads the headers of its containers. One file is a checkpoint that
  // holds it under its own name. Throws `not_found`, `bad_checkpoint` or `limit`. A directory that `pull`
  // keeps is locked for as long as this object lives, and refused if it is `busy` or `torn`. Unless `only` is
  // empty, it names the entries of the directory that make up the checkpoint.
  explicit LocalCheckpoint(const fs::path& path, const InputOptions& options = {},
                           std::vector<std::string> only = {}, Purpose purpose = Purpose::upload);
  LocalCheckpoint(const fs::path& path, Purpose purpose, const InputOptions& options = {})
      : LocalCheckpoint(path, options, {}, purpose) {}

  // Opens exactly the files that a delta file lists for its base, as the kinds that it gives. If `path` is
  // one file, it is taken as the only entry, whatever its name. Throws `wrong_base` if they do not fit.
  LocalCheckpoint(const fs::path& path, const std::vector<FileEntry>& files);

  ~LocalCheckpoint() override;

  // The files, with the segments that containers among them have, but without their plain hashes. A file that
  // `opaque` matches gets none.
  std::vector<FileEntry> files_with_segments(std::span<const std::string> opaque = {}) const;
  // Takes over the segments of `files`, which renumbers the blocks. Does nothing if paths or sizes differ.
  void cut_as(const std::vector<FileEntry>& files);

  bool is_single_file() const;
  // In the order of the layout's files.
  const std::vector<ScannedEntry>& entries() const;
  // The paths that `exclude` left out.
  const std::vector<std::string>& excluded() const;
  // The absent files that would have been refused without `exclude`.
  const std::vector<std::string>& excused() const;
  const Layout& layout() const override;
  ByteView read(std::uint64_t block, MutableByteView scratch) override;
  void check_unchanged() const override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Throws `bad_checkpoint` if a file is cut off, or if a shard index, a numbered set or DCP's metadata calls
// for a file that is absent. Returns the absent files that `options.exclude` excuses. `entries` ascend by
// path, and `open` takes a position among them. Safetensors files are left to their own parser.
std::vector<std::string> check_is_whole(std::span<const ScannedEntry> entries, const InputOptions& options,
                                        bool is_single_file,
                                        const std::function<const ContainerFile&(std::uint32_t)>& open);

}  // namespace pulsepack

// What a checkpoint holds and where, without its bytes: the data model of spec/model.md.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codec/block.h"
#include "pulsepack/types.h"

namespace pulsepack {

// The folder in which `pull` keeps its state. It is never part of a checkpoint.
constexpr std::string_view kStateFolder = ".pulsepack";

enum class FileKind : std::uint8_t { opaque = 1, safetensors = 2, empty_directory = 3 };

// A tensor inside an opaque file (spec/features.md). It has the bytes of the schema's struct.
struct Segment {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t sketch = 0;  // a sample of bits that training rarely changes
  bool operator==(const Segment&) const = default;
};

struct FileEntry {
  std::string path;
  FileKind kind = FileKind::opaque;
  // The bytes outside tensors: all of an opaque file, or the 8 + N header bytes of a safetensors file.
  std::uint64_t own_size = 0;
  std::vector<Segment> segments;
  Digest plain_hash;  // if there are segments: the hash that the file would have without them
  bool operator==(const FileEntry&) const = default;
};

struct TensorEntry {
  std::string name;
  std::string dtype;
  std::vector<std::uint64_t> shape;
  std::uint32_t file = 0;    // index into the files
  std::uint64_t offset = 0;  // counted from the end of the file's header
  std::uint64_t size = 0;
  bool operator==(const TensorEntry&) const = default;
};

// A tensor, or a file's own bytes. Items are numbered tensors first, then files.
struct Item {
  std::uint32_t file = 0;
  std::uint64_t file_offset = 0;
  std::uint64_t size = 0;
  std::uint64_t first_block = 0;
  std::uint64_t block_count = 0;
  ElementFormat format;
};

// A segment, or the bytes between two. Each starts a block.
struct Piece {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t first_block = 0;
};

struct BlockPlace {
  std::size_t item = 0;
  std::uint32_t file = 0;
  std::uint64_t item_offset = 0;
  std::uint64_t file_offset = 0;
  std::size_t size = 0;
};

// Immutable, and valid by construction.
class Layout {
 public:
  Layout() = default;
  // Files ascend by path, and tensors by name and then file. Throws `malformed` or `limit`.
  Layout(std::vector<FileEntry> files, std::vector<TensorEntry> tensors);
  // The same for entries in any order. Each tensor's `file` refers to `files` as given.
  static Layout from_unsorted(std::vector<FileEntry> files, std::vector<TensorEntry> tensors);

  const std::vector<FileEntry>& files() const { return files_; }
  const std::vector<TensorEntry>& tensors() const { return tensors_; }
  const std::vector<Item>& items() const { return items_; }

  std::size_t item_of_file(std::size_t file) const { return tensors_.size() + file; }
  std::optional<std::uint32_t> find_file(std::string_view path) const;
  std::uint64_t file_size(std::size_t file) const { return file_sizes_[file]; }
  std::uint64_t total_size() const { return total_size_; }
  std::uint64_t block_count() const { return block_count_; }
  BlockPlace place_of(std::uint64_t block) const;

  bool has_segments() const { return !pieces_.empty(); }
  // For a file with segments. Segment i is piece 2i + 1, so the pieces between segments may be empty.
  const std::vector<Piece>& pieces_of(std::uint32_t file) const { return pieces_.at(file); }

  // For messages: "tensor 'w' in 'model.safetensors'".
  std::string describe(std::size_t item) const;

  bool operator==(const Layout& other) const { return files_ == other.files_ && tensors_ == other.tensors_; }

 private:
  void add_item(std::uint32_t file, std::uint64_t file_offset, std::uint64_t size, ElementFormat format);
  void split_last_item_at_segments();

  std::vector<FileEntry> files_;
  std::vector<TensorEntry> tensors_;
  std::vector<Item> items_;
  std::vector<std::uint64_t> file_sizes_;
  std::map<std::uint32_t, std::vector<Piece>> pieces_;
  std::uint64_t total_size_ = 0;
  std::uint64_t block_count_ = 0;
};

// Throws `malformed` or `limit` unless `path` is one that a checkpoint may hold.
void check_path(std::string_view path);

// Throws `malformed` or `limit` unless the tensor's name, dtype, shape and size are valid and agree.
void check_tensor(const TensorEntry& tensor);

}  // namespace pulsepack

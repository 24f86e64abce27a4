#include "format/layout.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/fail.h"
#include "base/text.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

bool is_state_folder(std::string_view name) {
  // Without regard to case, as some file systems compare names.
  return std::ranges::equal(name, kStateFolder,
                            [](char a, char b) { return (a >= 'A' && a <= 'Z' ? a - 'A' + 'a' : a) == b; });
}

std::optional<std::uint32_t> find_path(const std::vector<FileEntry>& files, std::string_view path) {
  const auto found =
      std::ranges::partition_point(files, [&](const FileEntry& file) { return file.path < path; });
  if (found == files.end() || found->path != path) return std::nullopt;
  return static_cast<std::uint32_t>(found - files.begin());
}

void check_segments(const FileEntry& file) {
  if (file.segments.size() > limits::kSegments)
    fail(ErrorClass::limit, "{} has more than {} segments", quote(file.path), limits::kSegments);
  std::uint64_t end = 0;
  for (const Segment& segment : file.segments) {
    if (file.kind != FileKind::opaque || segment.size == 0 || segment.offset < end ||
        segment.offset > file.own_size || segment.size > file.own_size - segment.offset) {
      fail(ErrorClass::malformed, "a segment of {} is empty, out of order, or outside an opaque file",
           quote(file.path));
    }
    end = segment.offset + segment.size;
  }
}

void check_file(const FileEntry& file) {
  check_path(file.path);
  if (file.own_size > limits::kCheckpointSize) {
    fail(ErrorClass::limit, "{} is larger than the limit of 64 TiB", quote(file.path));
  }
  if (file.kind == FileKind::empty_directory && file.own_size != 0) {
    fail(ErrorClass::malformed, "the directory {} has a size", quote(file.path));
  }
  check_segments(file);
}

void check_files(const std::vector<FileEntry>& files) {
  if (files.size() > limits::kFiles) fail(ErrorClass::limit, "more than {} files", limits::kFiles);
  for (std::size_t i = 0; i < files.size(); ++i) {
    check_file(files[i]);
    if (i > 0 && files[i - 1].path >= files[i].path) {
      fail(ErrorClass::malformed, "the path {} is repeated or out of order", quote(files[i].path));
    }
  }
  for (const FileEntry& file : files) {
    const std::string_view path = file.path;
    for (std::size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
      if (find_path(files, path.substr(0, end))) {
        fail(ErrorClass::malformed, "{} lies inside another entry", quote(path));
      }
    }
  }
}

void check_tensors(const std::vector<FileEntry>& files, const std::vector<TensorEntry>& tensors) {
  if (tensors.size() > limits::kTensors) fail(ErrorClass::limit, "more than {} tensors", limits::kTensors);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const TensorEntry& tensor = tensors[i];
    check_tensor(tensor);
    if (tensor.file >= files.size() || files[tensor.file].kind != FileKind::safetensors) {
      fail(ErrorClass::malformed, "tensor {} is not in a safetensors file", quote(tensor.name));
    }
    if (i > 0 && std::tie(tensors[i - 1].name, tensors[i - 1].file) >= std::tie(tensor.name, tensor.file)) {
      fail(ErrorClass::malformed, "tensor {} is repeated or out of order", quote(tensor.name));
    }
  }
}

// Checks that each file's tensors tile its data. Returns the size of each file.
std::vector<std::uint64_t> tile_files(const std::vector<FileEntry>& files,
                                      const std::vector<TensorEntry>& tensors) {
  std::vector<const TensorEntry*> by_offset;
  by_offset.reserve(tensors.size());
  for (const TensorEntry& tensor : tensors) by_offset.push_back(&tensor);
  std::ranges::sort(by_offset, {}, [](const TensorEntry* t) { return std::pair(t->offset, t->size); });

  std::vector<std::uint64_t> sizes(files.size());
  for (const TensorEntry* tensor : by_offset) {
    if (tensor->offset != sizes[tensor->file]) {
      fail(ErrorClass::malformed, "tensor {} in {} starts at {}, but the data before it ends at {}",
           quote(tensor->name), quote(files[tensor->file].path), tensor->offset, sizes[tensor->file]);
    }
    sizes[tensor->file] += tensor->size;
  }
  for (std::size_t i = 0; i < files.size(); ++i) sizes[i] += files[i].own_size;
  return sizes;
}

// Empty if the product overflows. A zero dimension makes it zero, whatever the others are.
std::optional<std::uint64_t> bits_of(const std::vector<std::uint64_t>& shape, std::uint64_t element_bits) {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  std::uint64_t bits = element_bits;
  for (const std::uint64_t dimension : shape) {
    if (__builtin_mul_overflow(bits, dimension, &bits)) return std::nullopt;
  }
  return bits;
}

}  // namespace

void check_path(std::string_view path) {
  if (path.size() > limits::kPathSize) {
    fail(ErrorClass::limit, "the path {} is longer than {} bytes", quote(path), limits::kPathSize);
  }
  if (!is_utf8(path) || path.find('\0') != std::string::npos) {
    fail(ErrorClass::malformed, "the path {} is not UTF-8 text", quote(path));
  }
  std::size_t depth = 0;
  for (std::size_t start = 0; start <= path.size();) {
    const std::string_view name = path.substr(start, path.find('/', start) - start);
    if (name.empty() || name == "." || name == ".." || is_state_folder(name)) {
      fail(ErrorClass::malformed, "the path {} is not allowed in a checkpoint", quote(path));
    }
    if (name.size() > limits::kPathComponentSize) {
      fail(ErrorClass::limit, "a name in {} is longer than {} bytes", quote(path),
           limits::kPathComponentSize);
    }
    if (++depth > limits::kPathDepth) {
      fail(ErrorClass::limit, "the path {} is more than {} levels deep", quote(path), limits::kPathDepth);
    }
    start += name.size() + 1;
  }
}

void check_tensor(const TensorEntry& tensor) {
  const auto name = [&] { return quote(tensor.name); };
  if (tensor.name.size() > limits::kTensorNameSize) {
    fail(ErrorClass::limit, "the tensor name {} is longer than {} bytes", name(), limits::kTensorNameSize);
  }
  if (tensor.dtype.size() > limits::kDtypeSize) {
    fail(ErrorClass::limit, "the dtype of tensor {} is longer than {} bytes", name(), limits::kDtypeSize);
  }
  if (tensor.shape.size() > limits::kDimensions) {
    fail(ErrorClass::limit, "tensor {} has more than {} dimensions", name(), limits::kDimensions);
  }
  if (tensor.size > limits::kCheckpointSize) {
    fail(ErrorClass::limit, "tensor {} is larger than the limit of 64 TiB", name());
  }
  if (!is_utf8(tensor.name) || !is_utf8(tensor.dtype) || tensor.dtype.empty()) {
    fail(ErrorClass::malformed, "tensor {} needs a name and a dtype in UTF-8", name());
  }
  const Dtype* dtype = find_dtype(tensor.dtype);
  if (dtype != nullptr && bits_of(tensor.shape, dtype->bits) != tensor.size * 8) {
    fail(ErrorClass::malformed, "the {} shape of tensor {} does not fit its {} bytes", tensor.dtype, name(),
         tensor.size);
  }
}

Layout::Layout(std::vector<FileEntry> files, std::vector<TensorEntry> tensors)
    : files_(std::move(files)), tensors_(std::move(tensors)) {
  check_files(files_);
  check_tensors(files_, tensors_);
  items_.reserve(tensors_.size() + files_.size());
  for (const TensorEntry& tensor : tensors_) {
    const Dtype* dtype = find_dtype(tensor.dtype);
    add_item(tensor.file, files_[tensor.file].own_size + tensor.offset, tensor.size,
             dtype != nullptr ? dtype->format : ElementFormat{});
  }
  for (std::uint32_t file = 0; file < files_.size(); ++file) {
    add_item(file, 0, files_[file].own_size, {});
    if (!files_[file].segments.empty()) split_last_item_at_segments();
  }
  file_sizes_ = tile_files(files_, tensors_);
}

Layout Layout::from_unsorted(std::vector<FileEntry> files, std::vector<TensorEntry> tensors) {
  std::vector<std::uint32_t> order(files.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::uint32_t a, std::uint32_t b) { return files[a].path < files[b].path; });
  std::vector<std::uint32_t> new_index(files.size());
  std::vector<FileEntry> sorted;
  for (const std::uint32_t old_index : order) {
    new_index[old_index] = static_cast<std::uint32_t>(sorted.size());
    sorted.push_back(std::move(files[old_index]));
  }
  for (TensorEntry& tensor : tensors) tensor.file = new_index.at(tensor.file);
  std::ranges::sort(tensors, [](const TensorEntry& a, const TensorEntry& b) {
    return std::tie(a.name, a.file) < std::tie(b.name, b.file);
  });
  return {std::move(sorted), std::move(tensors)};
}

void Layout::add_item(std::uint32_t file, std::uint64_t file_offset, std::uint64_t size,
                      ElementFormat format) {
  items_.push_back({file, file_offset, size, block_count_, divide_up(size, kBlockSize), format});
  block_count_ += items_.back().block_count;
  total_size_ += size;
  if (total_size_ > limits::kCheckpointSize) {
    fail(ErrorClass::limit, "the checkpoint is larger than the limit of 64 TiB");
  }
}

void Layout::split_last_item_at_segments() {
  Item& item = items_.back();
  std::vector<Piece>& pieces = pieces_[item.file];
  block_count_ = item.first_block;
  const auto cut_at = [&](std::uint64_t end) {
    const std::uint64_t start = pieces.empty() ? 0 : pieces.back().offset + pieces.back().size;
    pieces.push_back({start, end - start, block_count_});
    block_count_ += divide_up(end - start, kBlockSize);
  };
  for (const Segment& segment : files_[item.file].segments) {
    cut_at(segment.offset);
    cut_at(segment.offset + segment.size);
  }
  cut_at(item.size);
  item.block_count = block_count_ - item.first_block;
  if (block_count_ > limits::kBlocks) fail(ErrorClass::limit, "more than {} blocks", limits::kBlocks);
}

std::optional<std::uint32_t> Layout::find_file(std::string_view path) const {
  return find_path(files_, path);
}

BlockPlace Layout::place_of(std::uint64_t block) const {
  const auto item = std::ranges::partition_point(
      items_, [&](const Item& candidate) { return candidate.first_block + candidate.block_count <= block; });
  Piece piece{0, item->size, item->first_block};
  if (const auto cut = pieces_.find(item->file); cut != pieces_.end())
    piece = *std::prev(std::ranges::upper_bound(cut->second, block, {}, &Piece::first_block));
  const std::uint64_t offset = piece.offset + (block - piece.first_block) * kBlockSize;
  return {static_cast<std::size_t>(item - items_.begin()), item->file, offset, item->file_offset + offset,
          std::min<std::size_t>(kBlockSize, piece.offset + piece.size - offset)};
}

std::string Layout::describe(std::size_t item) const {
  const FileEntry& file = files_[items_[item].file];
  if (item < tensors_.size())
    return fmt::format("tensor {} in {}", quote(tensors_[item].name), quote(file.path));
  return (file.kind == FileKind::safetensors ? "the header of " : "the file ") + quote(file.path);
}

}  // namespace pulsepack

// Finding where the tensors lie in torch.save, DCP and GGUF files. Nothing is unpickled or run, and nothing
// is trusted: a wrong answer can only make a delta larger.
#pragma once

#include <functional>
#include <optional>

#include "format/layout.h"

namespace pulsepack {

struct ContainerFile {
  std::uint64_t size = 0;
  // Is asked only for bytes within the file.
  std::function<void(std::uint64_t offset, MutableByteView out)> read;
  // The result of torch_zip_entries(). zip_cut() sets it, so that the directory is parsed only once.
  mutable std::optional<std::vector<Segment>> zip_entries{};
};

// Serves a parser's many small reads from a few large ones.
class ReadWindow {
 public:
  // Each read of the file takes `read_size` bytes or more, but none at or past `end`.
  ReadWindow(const ContainerFile& file, std::uint64_t end, std::uint64_t read_size)
      : file_(file), end_(end), read_size_(read_size) {}

  // The range must lie before `end`. The view is valid until the next call.
  ByteView at(std::uint64_t offset, std::size_t size);

 private:
  const ContainerFile& file_;
  std::uint64_t end_;
  std::uint64_t read_size_;
  std::uint64_t start_ = 0;
  Bytes bytes_;
};

// A parser gives up past this many zip entries, or GGUF tensors or keys.
inline constexpr std::uint64_t kMostContainerEntries = 1 << 20;

// Valid segments for the file, with their sketches. None if it is no container, or holds too little to
// matter.
std::vector<Segment> find_segments(const ContainerFile& file);

// These give offsets and sizes without sketches, in any order, and nothing for a file that does not parse.
std::vector<Segment> torch_zip_entries(const ContainerFile& file);
std::vector<Segment> gguf_tensors(const ContainerFile& file);

}  // namespace pulsepack

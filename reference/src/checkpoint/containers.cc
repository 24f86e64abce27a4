#include "checkpoint/containers.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "format/limits.h"

namespace pulsepack {
namespace {

// A smaller tensor would cost more in index entries than it saves, so it stays with the bytes around it.
constexpr std::uint64_t kSmallestSegment = 512;
// Trainers save small containers, such as rng_state.pth, beside any weights. Those alone must not make a
// store require the feature `segments`.
constexpr std::uint64_t kSmallestContainer = 64 * kKiB;

// In a 32-bit word of BF16, F16 or F32 weights, these are a sign and a high bit, which training rarely flips.
constexpr std::uint32_t kSteadyBits = 1U << 31 | 1U << 22;

// A fingerprint of 64 bits that changes little from step to step, by which a moved tensor is found again.
std::uint64_t sketch_of(const ContainerFile& file, const Segment& segment) {
  constexpr std::uint64_t kPlaces = 4;
  std::uint64_t sketch = 0;
  for (std::uint64_t place = 0; place < kPlaces; ++place) {
    std::array<std::uint32_t, 64 / kPlaces> words{};
    file.read(segment.offset + segment.size / 4 / kPlaces * place * 4,
              {reinterpret_cast<std::uint8_t*>(words.data()), sizeof(words)});
    for (const std::uint32_t word : words) sketch = sketch << 1 | (std::popcount(word & kSteadyBits) & 1);
  }
  return sketch;
}

}  // namespace

ByteView ReadWindow::at(std::uint64_t offset, std::size_t size) {
  if (offset < start_ || offset + size > start_ + bytes_.size()) {
    // If the read throws, the window is left empty.
    Bytes bytes = std::exchange(bytes_, {});
    bytes.resize(std::min(std::max<std::uint64_t>(size, read_size_), end_ - offset));
    file_.read(offset, bytes);
    start_ = offset;
    bytes_ = std::move(bytes);
  }
  return ByteView(bytes_).subspan(offset - start_, size);
}

std::vector<Segment> find_segments(const ContainerFile& file) {
  if (file.size < kSmallestContainer) return {};
  std::array<std::uint8_t, 4> magic{};
  file.read(0, magic);
  std::vector<Segment> found;
  if (text_of(magic) == "PK\3\4") found = torch_zip_entries(file);
  if (text_of(magic) == "GGUF") found = gguf_tensors(file);
  std::erase_if(found, [&](const Segment& segment) {
    return segment.size < kSmallestSegment || segment.offset > file.size ||
           segment.size > file.size - segment.offset;
  });
  if (found.size() > limits::kSegments) {
    std::ranges::stable_sort(found, std::greater(), &Segment::size);
    found.resize(limits::kSegments);
  }
  std::ranges::stable_sort(found, {}, &Segment::offset);
  std::vector<Segment> segments;
  std::uint64_t total_size = 0;
  for (Segment& segment : found) {
    if (!segments.empty() && segment.offset < segments.back().offset + segments.back().size) continue;
    segment.sketch = sketch_of(file, segment);
    total_size += segment.size;
    segments.push_back(segment);
  }
  return total_size >= kSmallestContainer ? segments : std::vector<Segment>();
}

}  // namespace pulsepack

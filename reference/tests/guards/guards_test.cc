// Checks that no conformance case can reach: their input is too large, or is the reader's own state.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/sha256.h"
#include "format/frames.h"
#include "format/layout_pages.h"
#include "format/limits.h"
#include "pipeline/delta_reader.h"
#include "pipeline/replay.h"
#include "store/memory_store.h"
#include "support/helpers.h"

namespace pulsepack {
namespace {

TEST(Guards, TheListsOfADeltaFileEnd) {
  Bytes page = encode_file_pages(std::vector<FileEntry>{{"a"}}).front();
  page.resize(limits::kFrameSize);
  Bytes made;
  FrameWriter writer([&](ByteView bytes) { append(made, bytes); }, std::nullopt);
  writer.write(FrameType::begin, encode_begin({}));
  ByteView unread = made;
  std::uint64_t pages = 0;
  const auto source = [&](MutableByteView out) {
    if (unread.empty() && pages++ <= limits::kLayoutSize / page.size()) {
      made.clear();
      writer.write(FrameType::files, page);
      unread = made;
    }
    const std::size_t count = std::min(out.size(), unread.size());
    std::copy_n(unread.begin(), count, out.begin());
    unread = unread.subspan(count);
    return count;
  };
  EXPECT_ERROR(limit, "its lists", DeltaReader(source, std::nullopt));
}

// One file of eight zeros.
class HeldZeros final : public Checkpoint {
 public:
  const Layout& layout() const override { return layout_; }
  ByteView read(std::uint64_t, MutableByteView scratch) override {
    std::ranges::fill(scratch, 0);
    return scratch;
  }

 private:
  Layout layout_{{{"file", FileKind::opaque, 8}}, {}};
};

void replay_onto_zeros(std::uint64_t base_block_count, const std::vector<Pack>& packs) {
  const Bytes delta = encode_edge({.base = Digest{},
                                   .block_count = 1,
                                   .base_block_count = base_block_count,
                                   .spans = {{0, 1, 0}},
                                   .packs = packs});
  MemoryStore store;
  store.put("deltas/0-root", delta);
  HeldZeros held;
  const Runtime runtime;
  const Hop hop{{"deltas/0-root", delta.size(), sha256(delta)}, {}, Digest{}};
  Replay replay(Repository(store), {{hop}, &held.layout(), {{0, 1, 0}}, 1, &held}, runtime);
  Bytes block(8);
  replay.read(0, block);
}

// Covers EDG-3, EDG-11.
TEST(Guards, AHeldStepMustBeTheDeltasBase) {
  replay_onto_zeros(1, {});
  EXPECT_ERROR(wrong_base, "the blocks of the local step", replay_onto_zeros(2, {}));
  const CodedBlock coded{.base_checksum = 1, .payload_size = 4, .encoding = BlockEncoding::residual};
  const Page index{.inlined = encode_pack_index({{{.block_count = 1}}, {coded}})};
  EXPECT_ERROR(wrong_base, "the local copy",
               replay_onto_zeros(1, {{"deltas/0-pack", kHeaderSize + 4, 0, 0, index}}));
}

}  // namespace
}  // namespace pulsepack

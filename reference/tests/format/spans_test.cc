#include "format/spans.h"

#include "support/helpers.h"

namespace pulsepack {
namespace {

using testing::ElementsAre;

Spans match_all(const Layout& base, const Layout& target) {
  return match_blocks(base, all_items(base), target);
}

// Segments of one block each, end to end.
FileEntry container(const std::string& path, const std::vector<std::uint64_t>& sketches) {
  FileEntry file{path, FileKind::opaque, sketches.size() * kBlockSize};
  for (const std::uint64_t sketch : sketches)
    file.segments.push_back({file.segments.size() * kBlockSize, kBlockSize, sketch});
  return file;
}

TEST(MatchBlocks, FollowsTensorsByNameAcrossFiles) {
  const FileEntry one{"1.safetensors", FileKind::safetensors, 8};
  const FileEntry two{"2.safetensors", FileKind::safetensors, 8};
  const Layout base({one}, {{"b", "U8", {4}, 0, 0, 4}});
  const Layout target({one, two}, {{"a", "U8", {4}, 0, 0, 4}, {"b", "U8", {4}, 1, 0, 4}});
  // Tensor b, and then the header of the first file.
  EXPECT_THAT(match_all(base, target), ElementsAre(Span{1, 2, 0}));
}

TEST(MatchBlocks, AResizedFileSharesOnlyItsFullBlocks) {
  const Layout base({{"log", FileKind::opaque, 2 * kBlockSize + 1}}, {});
  const Layout target({{"log", FileKind::opaque, 2 * kBlockSize + 2}}, {});
  EXPECT_THAT(match_all(base, target), ElementsAre(Span{0, 2, 0}));
  EXPECT_THAT(match_blocks(base, {false}, target), ElementsAre());
}

TEST(MatchBlocks, FindsSegmentsThatMovedByTheirSketches) {
  const Layout base({container("a.pt", {0, UINT64_MAX})}, {});
  const Layout target({container("a.pt", {UINT64_MAX - 1, 1})}, {});
  EXPECT_THAT(match_all(base, target), ElementsAre(Span{0, 1, 1}, Span{1, 1, 0}));
}

TEST(MatchBlocks, MatchesARenamedContainerToTheMostSimilarRemovedOne) {
  const Layout base({container("a.pt", {0}), container("b.pt", {UINT64_MAX})}, {});
  const Layout target({container("c.pt", {UINT64_MAX - 1})}, {});
  EXPECT_THAT(match_all(base, target), ElementsAre(Span{0, 1, 1}));
}

}  // namespace
}  // namespace pulsepack

#include "pipeline/block_pass.h"

#include "support/helpers.h"

namespace pulsepack::test {
namespace {

// Three blocks of one file. If it claims to know their digests, they are wrong, so that their reuse shows.
struct ThreeBlocks : Checkpoint {
  const Layout& layout() const override { return files; }
  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    return ByteView(bytes).subspan(block * kBlockSize, scratch.size());
  }
  const BlockDigest* known_digest(std::uint64_t /*block*/) const override {
    return knows ? &claimed : nullptr;
  }

  Bytes bytes = random_bytes(2 * kBlockSize + 10, 1);
  Layout files{{{"a", FileKind::opaque, bytes.size()}}, {}};
  BlockDigest claimed{Digest{{7}}};
  bool knows = false;
};

TEST(BlockPass, ReusesTheHashOfABaseOnlyForEqualBytes) {
  ThreeBlocks base;
  ThreeBlocks target;
  base.knows = true;
  ++target.bytes[2 * kBlockSize - 1];
  const Runtime runtime;
  Workers workers(runtime);
  const Spans spans{{0, 2, 0}};
  const BlockSet all(target.files, all_items(target.files));
  const DigestTable plain = run_pass(all, target, workers, {});
  const DigestTable reused = run_pass(all, target, workers, {.base = &base, .base_spans = &spans});
  EXPECT_EQ(reused.find(0)->hash, base.claimed.hash);
  EXPECT_EQ(*reused.find(1), *plain.find(1));
  EXPECT_EQ(*reused.find(2), *plain.find(2));
}

TEST(BlockPass, TablesOfPartsJoinToTheDigestOfTheItem) {
  ThreeBlocks source;
  const Runtime runtime;
  Workers workers(runtime);
  const Item& item = source.files.items()[0];
  const BlockSet ends(source.files, Spans{{0, 1}, {2, 1}});
  EXPECT_EQ(ends.byte_size(), kBlockSize + 10);
  DigestTable digests = run_pass(ends, source, workers, {});
  EXPECT_EQ(digests.item_digest(item), std::nullopt);
  digests.merge(run_pass({source.files, Spans{{1, 1}}}, source, workers, {}));
  EXPECT_EQ(digests.item_digest(item), hash_items(source, DigestScheme::sha256, workers)[0]);
  EXPECT_EQ(digests.item_checksum(item), checksum_of_item(source.bytes));
}

}  // namespace
}  // namespace pulsepack::test

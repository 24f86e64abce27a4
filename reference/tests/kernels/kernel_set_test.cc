// Every set of kernels that the machine can run, against the portable twins and known answers.
#include "kernels/kernel_set.h"

#include <xxhash.h>

#include <random>

#include "base/sha256.h"
#include "kernels/leaf_hash.h"
#include "kernels/portable.h"
#include "kernels/select_bit.h"
#include "support/helpers.h"

namespace pulsepack::test {
namespace {

using Indexes = std::vector<std::uint32_t>;

// Around the sizes of a vector, a word and a tile.
constexpr auto kCounts = std::to_array<std::size_t>({1, 15, 16, 33, 63, 64, 65, 1000, 16384, 16385, 40001});

class Kernels : public testing::TestWithParam<std::size_t> {
 protected:
  // One byte into an allocation, and up to its end, so that a sanitizer sees any overrun.
  MutableByteView unaligned_random(std::size_t size) {
    return MutableByteView(buffers.emplace_back(random_bytes(size + 1, random()))).subspan(1);
  }

  Indexes random_positions(std::size_t count, unsigned one_in) {
    Indexes positions;
    for (std::uint32_t i = 0; i < count; ++i) {
      if (random() % one_in == 0) positions.push_back(i);
    }
    return positions;
  }

  void check_classes(ClassWindow window, std::size_t count, unsigned one_in) {
    const ByteView base = unaligned_random(count * window.width);
    const Indexes positions = random_positions(count, one_in);
    Bytes olds;
    std::array<Indexes, kMaxClasses> wanted;
    for (const std::uint32_t position : positions) {
      const ByteView bytes = base.subspan(std::size_t{position} * window.width, window.width);
      append(olds, bytes);
      std::uint64_t element = 0;
      std::memcpy(&element, bytes.data(), bytes.size());
      wanted[window.class_of(element)].push_back(position);
    }
    std::array<std::uint32_t, kMaxClasses> starts{};
    for (unsigned c = 1; c < kMaxClasses; ++c) starts[c] = starts[c - 1] + wanted[c - 1].size();

    const ByteView news = unaligned_random(olds.size());
    const auto sort_with = [&](const KernelSet& kernels) {
      std::tuple<Indexes, Bytes, Bytes> sorted(Indexes(positions.size()), olds, olds);
      kernels.sort_into_classes(base, window, positions, olds, news,
                                {starts, std::get<0>(sorted), std::get<1>(sorted), std::get<2>(sorted)});
      return sorted;
    };
    ASSERT_EQ(sort_with(set), sort_with(portable_kernels()));

    for (const bool copies : {false, true}) {
      Indexes ranks = std::get<0>(sort_with(set));
      std::array<IndexList, kMaxClasses> lists;
      for (unsigned c = 0; c < kMaxClasses; ++c)
        lists[c] = IndexList(ranks).subspan(starts[c], wanted[c].size());
      const MutableByteView copy = unaligned_random(base.size());
      ASSERT_TRUE(set.select_in_classes(base, window, lists.data(), copies ? copy.data() : nullptr));
      for (unsigned c = 0; c < kMaxClasses; ++c)
        ASSERT_EQ(Indexes(lists[c].begin(), lists[c].end()), wanted[c]);
      if (copies) {
        ASSERT_EQ(text_of(copy), text_of(base));
      }
    }
  }

  const KernelSet& set = available_kernels()[GetParam()];
  std::mt19937_64 random{1};
  std::vector<Bytes> buffers;
};

TEST_P(Kernels, FindEachChangedElementWhicheverByteDiffers) {
  for (const unsigned width : {1, 2, 4, 8}) {
    for (const std::size_t count : kCounts) {
      for (const unsigned one_in : {1, 3, 100, 1000000}) {
        const ByteView base = unaligned_random(count * width);
        Bytes block(base.begin(), base.end());
        const Indexes expected = random_positions(count, one_in);
        for (const std::size_t i : expected) block[i * width + random() % width] ^= 1U << random() % 8;
        Indexes found(count);
        found.resize(set.find_changes(base, block, width, found.data()));
        ASSERT_EQ(found, expected) << width << " " << count;
      }
    }
  }
}

TEST_P(Kernels, XorWorksInPlace) {
  for (const std::size_t size : kCounts) {
    const MutableByteView a = unaligned_random(size);
    const ByteView b = unaligned_random(size);
    Bytes expected(size);
    for (std::size_t i = 0; i < size; ++i) expected[i] = a[i] ^ b[i];
    set.xor_bytes(a, b, a.data());
    ASSERT_EQ(text_of(a), text_of(expected));
  }
}

TEST_P(Kernels, RankAndSelectAreInversesThatMatchTheTwin) {
  for (const ClassWindow window : {ClassWindow{1, 4, 0, 16},
                                   {1, 7, 60, 3},
                                   {2, 8, 120, 13},
                                   {2, 8, 120, 12},
                                   {2, 5, 25, 16},
                                   {2, 15, 300, 9},
                                   {4, 8, 250, 16},
                                   {4, 1, 0, 2},
                                   {8, 11, 1020, 12}}) {
    for (const std::size_t count : kCounts) {
      for (const unsigned one_in : {1, 50}) check_classes(window, count, one_in);
    }
  }
}

TEST_P(Kernels, SelectRefusesARankOnePastItsClass) {
  for (const std::size_t count : kCounts) {
    for (const unsigned c : {0, 1}) {
      const Bytes base(2 * count, c == 0 ? 0x00 : 0x7F);
      for (const bool past : {false, true}) {
        Indexes ranks{static_cast<std::uint32_t>(past ? count : count - 1)};
        std::array<IndexList, 2> lists;
        lists[c] = ranks;
        EXPECT_EQ(set.select_in_classes(base, {2, 8, 100, 2}, lists.data(), nullptr), !past) << count;
      }
    }
  }
}

TEST_P(Kernels, PlanesMatchTheTwinAndJoinAgain) {
  for (const unsigned width : {1, 2, 4, 8}) {
    for (const std::size_t count : kCounts) {
      for (const bool rotated : {false, true}) {
        const ByteView elements = unaligned_random(count * width);
        std::vector<Bytes> planes(width, Bytes(count));
        std::vector<std::uint8_t*> pointers(width);
        for (unsigned j = 0; j < width; ++j) pointers[j] = planes[j].data();
        portable_kernels().split_planes(elements, {width, rotated}, pointers.data());
        const std::vector<Bytes> expected = planes;
        for (Bytes& plane : planes) std::memset(plane.data(), 0, count);
        set.split_planes(elements, {width, rotated}, pointers.data());
        ASSERT_EQ(planes, expected);

        const MutableByteView joined = unaligned_random(elements.size());
        set.join_planes(pointers.data(), {width, rotated}, joined);
        ASSERT_EQ(text_of(joined), text_of(elements));
      }
    }
  }
}

TEST_P(Kernels, ChecksumIsXxh3) {
  EXPECT_EQ(set.checksum({}).checksum, 0x2D06800538D394C2);
  EXPECT_EQ(to_hex(set.checksum({}).wide), "99aa06d3014798d86001c324468d497f");
  const ByteView bytes = unaligned_random(1 << 20);
  for (std::size_t size = 1; size <= bytes.size(); size += size < 4096 ? 1 : size) {
    const Xxh3 found = set.checksum(bytes.last(size));
    ASSERT_EQ(found, library_xxh3(bytes.last(size))) << size;
    ASSERT_EQ(found.checksum, XXH3_64bits(bytes.last(size).data(), size)) << size;
  }
}

TEST_P(Kernels, ChecksumsTakenWhileComparingAreXxh3) {
  for (const std::size_t size : {1, 1024, 1025, 1088, 1089, 2048, 5 * 1024 + 63, 100003, 1 << 20}) {
    const ByteView base = unaligned_random(size);
    Bytes block(base.begin(), base.end());
    const std::size_t summed = RunningChecksum::size_in_rounds(size);
    const Indexes expected = random_positions(summed, 50);
    for (const std::size_t i : expected) ++block[i];
    RunningChecksums sums;
    Indexes found(size);
    Bytes copy(size % 2 == 0 ? summed : 0);
    found.resize(set.find_and_checksum(base.first(summed), ByteView(block).first(summed), 1, found.data(),
                                       sums, copy.data()));
    EXPECT_TRUE(std::ranges::equal(copy, ByteView(block).first(copy.size()))) << size;
    EXPECT_EQ(found, expected) << size;
    EXPECT_EQ(sums.base.finish(base, size), portable_kernels().checksum(base)) << size;
    EXPECT_EQ(sums.block.finish(block, size), portable_kernels().checksum(block)) << size;
  }
}

TEST_P(Kernels, ChecksumOfAChangedBaseMatchesTheTwin) {
  for (const unsigned width : {1, 2, 4, 8}) {
    for (const std::size_t count : {1, 100, 512, 513, 1024, 1025, 4096, 4097, 6145, 40001}) {
      for (const unsigned one_in : {1, 100}) {
        const ByteView base = unaligned_random(count * width);
        const Indexes positions = random_positions(count, one_in);
        const ByteView values = unaligned_random(positions.size() * width);
        ASSERT_EQ(set.checksum_changed(base, width, positions, values),
                  portable_kernels().checksum_changed(base, width, positions, values))
            << width << " " << count;
      }
    }
  }
}

TEST_P(Kernels, CopiesAnySize) {
  for (const std::size_t size : kCounts) {
    const ByteView from = unaligned_random(size);
    const MutableByteView to = unaligned_random(size);
    set.copy_bytes(from, to.data());
    ASSERT_EQ(text_of(to), text_of(from));
  }
}

TEST_P(Kernels, LeafHashesMatchOpenSsl) {
  for (const std::size_t size :
       {std::size_t{0}, std::size_t{1}, kLeafSize, 2 * kLeafSize - 1, 2 * kLeafSize, 7 * kLeafSize + 55,
        11 * kLeafSize + 64, 16 * kLeafSize, 35 * kLeafSize + 1}) {
    const ByteView bytes = unaligned_random(size);
    std::vector<Digest> digests(divide_up(size, kLeafSize));
    set.hash_leaves(bytes, digests, size % 2 == 0 ? unaligned_random(size) : ByteView());
    for (std::size_t i = 0; i < digests.size(); ++i) {
      const ByteView leaf = bytes.subspan(i * kLeafSize, std::min(kLeafSize, size - i * kLeafSize));
      ASSERT_EQ(digests[i].hex(), Sha256().update(leaf).update(Bytes{0}).finish().hex()) << size << " " << i;
    }
  }
}

TEST_P(Kernels, MessagesOfMixedLengthsHashAsInOpenSsl) {
  // Every length of the last block, beside longer and shorter neighbours, in batches of every size.
  std::vector<ByteView> messages;
  for (std::size_t size = 0; size < 200; ++size) {
    messages.push_back(unaligned_random(size));
    messages.push_back(unaligned_random(random() % 5000));
  }
  for (std::span<const ByteView> left = messages; !left.empty();) {
    const std::span batch = left.first(std::min<std::size_t>(left.size(), random() % 50));
    std::vector<Digest> digests(batch.size());
    set.hash_messages(batch, digests);
    for (std::size_t i = 0; i < batch.size(); ++i)
      ASSERT_EQ(digests[i].hex(), sha256(batch[i]).hex()) << batch[i].size();
    left = left.subspan(batch.size());
  }
}

INSTANTIATE_TEST_SUITE_P(Available, Kernels, testing::Range(std::size_t{0}, available_kernels().size()));

TEST(SelectBit, FindsEverySetBit) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 1000; ++round) {
    const std::uint64_t word = round == 0 ? ~std::uint64_t{0} : random() >> round % 64 << round % 13;
    unsigned n = 0;
    for (std::uint64_t rest = word; rest != 0; rest &= rest - 1) {
      ASSERT_EQ(select_bit(word, n++), static_cast<unsigned>(std::countr_zero(rest)));
    }
  }
}

TEST(ForceKernels, SwitchesSetsAndNamesTheChoices) {
  force_kernels("portable");
  EXPECT_EQ(kernels().name, "portable");
  EXPECT_ERROR(usage, "portable", force_kernels("mmx"));
  force_kernels(available_kernels().front().name);
  EXPECT_EQ(&kernels(), &available_kernels().front());
}

}  // namespace
}  // namespace pulsepack::test

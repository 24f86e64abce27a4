// The central property: whatever is published comes back exactly, by every path and encoding.
#include <random>

#include "repository/planner.h"

#include "checkpoint/local_checkpoint.h"
#include "pipeline/replay.h"
#include "pipeline/step_contents.h"
#include "pulsepack/delta_file.h"
#include "pulsepack/digest.h"
#include "runs/fixture.h"

// After gtest.h, without which it does not compile.
#include <rapidcheck/gtest.h>

namespace pulsepack::test {
namespace {

// A checkpoint that wanders: its bits, tensors, shards and other files all change.
class WanderingModel {
 public:
  explicit WanderingModel(std::uint64_t seed) : random_(seed) {
    for (std::uint64_t n = below(5); n > 0; --n) tensors_.push_back(new_tensor());
  }

  Tree next() {
    for (TestTensor& tensor : tensors_) disturb(tensor.data);
    if (below(4) == 0) tensors_.push_back(new_tensor());
    if (!tensors_.empty() && below(5) == 0)
      tensors_.erase(tensors_.begin() + static_cast<int>(below(tensors_.size())));
    if (!tensors_.empty() && below(5) == 0) reshape(tensors_[below(tensors_.size())]);
    if (below(4) == 0) shards_ = 1 + below(3);
    if (below(3) == 0) opaque_.resize(below(8) == 0 ? kBlockSize + below(3) : below(5000), 7);
    disturb(opaque_);

    Tree tree{{"state/optimizer", opaque_}};
    if (below(4) == 0) tree["empty/"] = {};
    for (std::size_t shard = 0; shard < shards_; ++shard) {
      std::vector<TestTensor> part;
      for (std::size_t i = shard; i < tensors_.size(); i += shards_) part.push_back(tensors_[i]);
      tree[fmt::format("part{}of{}.safetensors", shard, shards_)] =
          safetensors_file(part, below(2) == 0 ? "null" : "", 1 + below(8));
    }
    if (below(5) == 0) tree["copy/all.safetensors"] = safetensors_file(tensors_);
    return tree;
  }

 private:
  std::uint64_t below(std::uint64_t end) { return random_() % end; }

  TestTensor new_tensor() {
    TestTensor tensor{fmt::format("t{}.{}", below(10), names_++)};
    reshape(tensor);
    return tensor;
  }

  void reshape(TestTensor& tensor) {
    const std::size_t choice = below(known_dtypes().size() + 1);
    const Dtype dtype = choice < known_dtypes().size() ? known_dtypes()[choice] : Dtype{"F128_NEW", 128};
    const std::uint64_t rows = below(12) == 0 ? 2 * kBlockSize / dtype.bits + below(3) : below(400);
    tensor.dtype = dtype.name;
    tensor.shape = {rows, 4};
    const Bytes fresh = random_bytes(rows * 4 * dtype.bits / 8, random_());
    tensor.data.resize(std::min(tensor.data.size(), fresh.size()));
    append(tensor.data, ByteView(fresh).subspan(tensor.data.size()));
  }

  void disturb(Bytes& data) {
    constexpr std::array kChangesPerThousand = {0, 0, 1, 10, 10, 100, 500, 1000};
    const std::uint64_t density = kChangesPerThousand[below(kChangesPerThousand.size())];
    if (density == 1000) data = random_bytes(data.size(), random_());
    const bool small_steps = below(2) == 0;
    for (std::uint64_t n = std::min<std::uint64_t>(divide_up(data.size() * density, 1000), 20'000); n > 0;
         --n) {
      data[below(data.size())] += small_steps ? 1 : random_();
    }
  }

  std::mt19937_64 random_;
  std::vector<TestTensor> tensors_;
  Bytes opaque_;
  std::size_t shards_ = 1;
  int names_ = 0;
};

// Rebuilds `target` from the held step alone, without anchors.
bool rebuilds_from(TestRun& run, Serial held, const fs::path& held_path, Serial target,
                   const fs::path& target_path) {
  const ChainView view = ChainView::load(Repository(*run.store), std::nullopt);
  const StepContents contents =
      fetch_contents(Repository(*run.store), view.identity().run, view.find_serial(target).value());
  LocalCheckpoint base(held_path);
  LocalCheckpoint expected(target_path);
  std::atomic<std::uint64_t> right_blocks = 0;
  const auto compare = [&](const Block& block) {
    Bytes scratch(block.bytes.size());
    right_blocks +=
        std::memcmp(expected.read(block.number, scratch).data(), block.bytes.data(), scratch.size()) == 0 ? 1
                                                                                                          : 0;
  };
  Workers workers(run.runtime);
  run.store->refuse("get", "anchors/");
  const Path path = plan_path(view, {target, held, false}).value();
  Replay replay(
      Repository(*run.store),
      {path.hops, contents.layout.get(), identity_spans(*contents.layout, all_items(*contents.layout)),
       contents.layout->block_count(), &base},
      run.runtime);
  run_pass({*contents.layout, all_items(*contents.layout)}, replay, workers, {.process = compare});
  run.store->before = nullptr;
  return right_blocks == expected.layout().block_count();
}

Tree through_delta_file(TestRun& run, const fs::path& from, const fs::path& to) {
  Bytes delta;
  diff(
      from, to, [&](ByteView bytes) { append(delta, bytes); }, {.encoding = run.options.encoding},
      run.runtime);
  ByteReader reader(delta);
  const auto in_pieces = [&](MutableByteView buffer) {
    const ByteView piece = reader.take(std::min<std::size_t>({buffer.size(), reader.rest().size(), 1000}));
    std::ranges::copy(piece, buffer.begin());
    return piece.size();
  };
  const fs::path out = run.new_path();
  patch(from, in_pieces, out, {}, run.runtime);
  return read_tree(out);
}

// Covers WRI-2, WRI-10, MOD-11, EDG-6.
RC_GTEST_PROP(RoundTrip, EveryStepComesBackExactly, ()) {
  WanderingModel model(*rc::gen::noShrink(rc::gen::resize(100, rc::gen::arbitrary<std::uint64_t>())));
  TestRun run;
  run.options.anchor_every = *rc::gen::inRange(0, 4);
  const DigestScheme scheme = *rc::gen::element(DigestScheme::sha256, DigestScheme::xxh3);
  std::vector<Tree> trees;
  std::vector<fs::path> paths;
  for (std::uint64_t step = 0, count = *rc::gen::resize(100, rc::gen::inRange(2, 6)); step < count; ++step) {
    run.options.encoding = {*rc::gen::element(Encoding::automatic, Encoding::residual, Encoding::overwrite,
                                              Encoding::dense, Encoding::fast),
                            *rc::gen::element(Compressor::zstd, Compressor::lz4, Compressor::none)};
    run.options.digest = step == 0 ? std::optional(scheme) : std::nullopt;
    run.runtime.threads = *rc::gen::element(1, 2, 5);
    trees.push_back(model.next());
    paths.push_back(run.save(trees.back()));
    StepOptions options{.step = Step{3 * step}};
    if (step > 0 && *rc::gen::arbitrary<bool>()) options.base = paths[step - 1];
    const Published published = Publisher(run.store, run.options, run.runtime).publish(paths.back(), options);
    RC_ASSERT(published.delta_size.has_value() == (step > 0));
    RC_ASSERT(published.digests == digest_checkpoint(paths.back(), {}, {}, scheme));
    if (step > 0) RC_ASSERT(through_delta_file(run, paths[step - 1], paths[step]) == trees[step]);
  }
  for (std::size_t step = 0; step < trees.size(); ++step) {
    RC_ASSERT(run.restored(3 * step) == trees[step]);
    for (std::size_t held = 0; held < step; ++held)
      RC_ASSERT(rebuilds_from(run, held + 1, paths[held], step + 1, paths[step]));
  }
  RC_ASSERT(run.restored(std::nullopt, {.verification = Verification::checksum, .base = paths.front()}) ==
            trees.back());
  RC_ASSERT(run.notices.empty());
}

template <typename T>
Bytes bytes_from(std::initializer_list<T> values) {
  Bytes bytes;
  for (const T value : values) append_le(bytes, value);
  return bytes;
}

// Publishes the files in turn, and expects each back, with a weights digest of its own.
void expect_exact_and_distinct(const std::vector<Bytes>& files) {
  TestRun run;
  std::set<ContentDigest> digests;
  for (std::size_t i = 0; i < files.size(); ++i)
    digests.insert(run.publish(i, {{"m.safetensors", files[i]}}).digests.weights);
  for (std::size_t i = 0; i < files.size(); ++i)
    EXPECT_EQ(run.restored(i).at("m.safetensors"), files[i]) << i;
  EXPECT_EQ(digests.size(), files.size());
}

TEST(RoundTrip, ZerosNansInfinitiesAndLowBits) {
  const auto file = [](std::initializer_list<std::uint16_t> halves, std::uint32_t single,
                       std::uint64_t integer) {
    return safetensors_file({{"h", "BF16", {5}, bytes_from(halves)},
                             {"s", "F32", {}, bytes_from({single})},
                             {"i", "I64", {1}, bytes_from({integer})}});
  };
  expect_exact_and_distinct({file({0, 0x7FC1, 0x7FC1, 0x7F80, 1}, 0x3F800000, 1 << 24),
                             file({0x8000, 0x7FC1, 0x7FC2, 0xFF80, 0x8001}, 0x3F800000, 1 << 24),
                             file({0x8000, 0x7FC1, 0x7FC2, 0xFF80, 0x8001}, 0x3F800001, 1 << 24),
                             file({0x8000, 0x7FC1, 0x7FC2, 0xFF80, 0x8001}, 0x3F800001, (1 << 24) + 1)});
}

TEST(RoundTrip, ShapesAndDtypesThatChange) {
  const Bytes data = random_bytes(12, 1);
  expect_exact_and_distinct(
      {safetensors_file({{"w", "BF16", {2, 3}, data}}), safetensors_file({{"w", "F16", {2, 3}, data}}),
       safetensors_file({{"w", "BF16", {3, 2}, data}}),
       safetensors_file({{"w", "BF16", {3, 2}, data}, {"e", "F32", {0}, {}}}),
       safetensors_file({{"e", "F32", {0}, {}}}), safetensors_file({}, R"({"a":"b"})")});
}

TEST(RoundTrip, PackedUnknownAndUnalignedTensors) {
  const auto file = [](std::uint8_t nibbles) {
    return safetensors_file({{"u", "U8", {3}, {1, 2, 3}},
                             {"f", "F32", {2}, random_bytes(8, nibbles)},
                             {"q", "F4", {2, 8}, {1, 2, 3, 4, 5, 6, 7, nibbles}},
                             {"scale", "F8_E8M0", {1}, {127}},
                             {"x", "F12_FUTURE", {9}, random_bytes(5, 3)}},
                            "null", 1);
  };
  expect_exact_and_distinct({file(0x11), file(0x12)});
}

TEST(RoundTrip, ReshardingCostsOnlyHeadersAndKeepsTheWeightsDigest) {
  const TestTensor a{"a", "BF16", {50'000}, random_bytes(100'000, 1)};
  const TestTensor b{"b", "BF16", {50'000}, random_bytes(100'000, 2)};
  TestRun run;
  const Published whole = run.publish(1, {{"model.safetensors", safetensors_file({a, b})}});
  const Tree shards{{"x.safetensors", safetensors_file({b})}, {"y.safetensors", safetensors_file({a})}};
  const Published split = run.publish(2, shards);
  EXPECT_LT(split.delta_size.value(), 2000);
  EXPECT_EQ(split.digests.weights, whole.digests.weights);
  EXPECT_NE(split.digests.checkpoint, whole.digests.checkpoint);
  EXPECT_EQ(run.restored(), shards);
}

TEST(RoundTrip, RepeatedNamesStayApart) {
  const auto tree = [](std::uint8_t last) {
    Bytes second = random_bytes(50'000, 2);
    second.back() = last;
    return Tree{{"unet/m.safetensors", safetensors_file({{"w", "U8", {50'000}, random_bytes(50'000, 1)}})},
                {"vae/m.safetensors", safetensors_file({{"w", "U8", {50'000}, second}})}};
  };
  TestRun run;
  run.publish(1, tree(1));
  EXPECT_LT(run.publish(2, tree(2)).delta_size.value(), 2000);
  EXPECT_EQ(run.restored(1), tree(1));
  EXPECT_EQ(run.restored(2), tree(2));
}

TEST(RoundTrip, PacksDoNotDependOnThreads) {
  const auto packs = [](unsigned threads) {
    TestRun run;
    run.runtime.threads = threads;
    for (unsigned step = 0; step < 2; ++step) run.publish(step, small_checkpoint(step, 3'000'000));
    std::vector<Bytes> found;
    for (const std::string& key : run.store->keys()) {
      if (key.ends_with(".pack")) found.push_back(run.store->find(key)->bytes);
    }
    return found;
  };
  const std::vector<Bytes> alone = packs(1);
  EXPECT_EQ(alone.size(), 2);
  EXPECT_TRUE(alone == packs(7));
}

}  // namespace
}  // namespace pulsepack::test

#include "codec/block.h"
#include "device/device_model.h"
#include "publish/rank_share.h"
#include "pulsepack/follower.h"

namespace pulsepack::test {
namespace {

using testing::IsEmpty;

class SameAsHost : public OnEachDevice {};
ON_EACH_DEVICE(SameAsHost);

template <typename T>
T pick(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

// PULSEPACK_SEEDS asks for a longer run.
unsigned seed_count(unsigned usual) {
  const char* asked = std::getenv("PULSEPACK_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  return asked != nullptr ? std::stoul(asked) : usual;
}

TEST_P(SameAsHost, DigestsAtEverySizeNearABoundary) {
  Random random(1);
  std::vector<TwinTensor> tensors;
  for (std::uint64_t size = 0; size <= 260; ++size) tensors.push_back(draw_tensor("U8", size, random));
  for (const std::uint64_t boundary : {kKiB, 2 * kKiB, 16 * kKiB, 64 * kKiB, 65 * kKiB, kMiB}) {
    for (const int offset : {-65, -64, -10, -9, -8, -1, 0, 1, 16, 55, 64})
      tensors.push_back(draw_tensor("U8", boundary + offset, random));
  }
  DeviceModel model(device(), tensors);
  // A manifest has the checksum and the hash of each tensor.
  RepeatablePublisher from_host;
  RepeatablePublisher from_device(Encoding::automatic, CopyPlace::gpu);
  from_host.publisher.publish(model.on_host());
  from_device.publisher.publish(model.on_device());
  EXPECT_TRUE(from_device.store->contents() == from_host.store->contents());
  for (const DigestScheme scheme : {DigestScheme::sha256, DigestScheme::xxh3})
    EXPECT_EQ(digest_tensors(model.on_device(), {}, {}, scheme),
              digest_tensors(model.on_host(), {}, {}, scheme));
  EXPECT_THAT(from_device.notices, IsEmpty());
}

TEST_P(SameAsHost, TheCastOfEveryKindOfFloat) {
  TwinTensor floats{"F32", 5 << 16};
  for (std::uint32_t high = 0; high < 1 << 16; ++high) {
    for (const std::uint32_t low : {0, 1, 0x7FFF, 0x8000, 0x8001}) append_le(floats.bytes, high << 16 | low);
  }
  TwinTensor unaligned = floats;
  unaligned.misalignment = 4;
  unaligned.bytes.resize(4 * --unaligned.elements);
  DeviceModel model(device(), {floats, unaligned});
  const std::uint64_t traffic = device().traffic();
  EXPECT_EQ(digest_tensors(model.on_device(), {.cast_to_bf16 = true}),
            digest_tensors(model.on_host(), {.cast_to_bf16 = true}));
  EXPECT_LT(device().traffic() - traffic, 16 * kKiB);
}

// Each seed has the next dtype in a tensor of several blocks, and two more in small ones.
TEST_P(SameAsHost, StoresAndFollowedWeights) {
  const std::span<const Dtype> dtypes = known_dtypes();
  for (unsigned seed = 0; seed < seed_count(dtypes.size()); ++seed) {
    const Dtype& first = dtypes[seed % dtypes.size()];
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << first.name);
    Random random(seed);
    const auto any_dtype = [&] { return std::string(dtypes[random() % dtypes.size()].name); };
    DeviceModel model(device(), {draw_tensor(std::string(first.name),
                                             (2 * kMiB + random() % 99'999) * 8 / first.bits, random),
                                 draw_tensor(any_dtype(), random() % 50'000, random),
                                 draw_tensor(any_dtype(), random() % 300, random)});
    const Encoding encoding =
        pick(random, {Encoding::automatic, Encoding::automatic, Encoding::automatic, Encoding::fast,
                      Encoding::residual, Encoding::overwrite, Encoding::dense});
    const Arrangement arrangement{.cast_to_bf16 = seed / dtypes.size() % 2 == 1 || random() % 4 == 0};
    const DigestScheme digest =
        pick(random, {DigestScheme::sha256, DigestScheme::sha256, DigestScheme::xxh3});
    RepeatablePublisher from_host(encoding, CopyPlace::host, digest);
    RepeatablePublisher from_device(encoding, pick(random, {CopyPlace::gpu, CopyPlace::host}), digest);
    constexpr std::uint64_t kSteps = 6;
    for (std::uint64_t step = 0; step < kSteps; ++step) {
      for (std::size_t i = 0; i < model.tensors().size(); ++i)
        model.change(i, pick(random, {0.0, 0.00002, 0.001, 0.01, 0.01, 0.01, 0.05, 0.12, 0.7}), random);
      const Published expected = from_host.publisher.publish(model.on_host(), {}, arrangement);
      const bool captures = random() % 2 == 0;
      if (captures) from_device.publisher.capture(model.on_device(), arrangement);
      const Published published = captures
                                      ? from_device.publisher.publish_captured()
                                      : from_device.publisher.publish(model.on_device(), {}, arrangement);
      ASSERT_EQ(published.manifest, expected.manifest) << "step " << step;
      ASSERT_EQ(published.changed_elements, expected.changed_elements);
      ASSERT_EQ(published.compared_elements, expected.compared_elements);
    }
    ASSERT_TRUE(from_device.store->contents() == from_host.store->contents());
    EXPECT_THAT(from_device.notices, IsEmpty());

    Follower on_host(from_host.store);
    const TensorViews expected = on_host.load({Step{0}});
    const auto bytes_of_view = [](const TensorView& view) {
      return Bytes(static_cast<const std::uint8_t*>(view.data),
                   static_cast<const std::uint8_t*>(view.data) + view.size);
    };
    std::vector<TwinTensor> start;
    for (const TensorView& view : expected)
      start.push_back({view.dtype, view.shape[0], random() % 2 * (random() % 16), bytes_of_view(view)});
    DeviceModel engine(device(), start);
    std::vector<std::string> notices;
    Follower on_device(from_host.store,
                       {.verification = pick(random, {Verification::digest, Verification::checksum})},
                       noting_runtime(notices));
    for (const std::uint64_t step : {1, 2, 5, 3, 4}) {
      const auto expected_update = on_host.prepare(expected, {Step{step}});
      const auto update = on_device.prepare(engine.on_device(), {Step{step}});
      if (expected_update) expected_update->commit();
      for (std::size_t i = 0; update && i < expected.size(); ++i)
        ASSERT_TRUE(update->whole(i).value().values == bytes_of_view(expected[i]));
      if (update) update->commit(pick(random, {CommitCheck::checksums, CommitCheck::none}));
      for (std::size_t i = 0; i < expected.size(); ++i)
        ASSERT_TRUE(engine.copy(i).get() == bytes_of_view(expected[i]))
            << "step " << step << ", tensor " << i;
    }
    EXPECT_THAT(notices, IsEmpty());
  }
}

// The host takes over a block that the device gets wrong, so equal results alone would hide a broken kernel.
TEST_P(SameAsHost, OnlyChangesAndDigestsCrossTheBus) {
  for (const Dtype& dtype : known_dtypes()) {
    SCOPED_TRACE(dtype.name);
    Random random(dtype.bits);
    DeviceModel trainer(device(),
                        {draw_tensor(std::string(dtype.name), (2 * kMiB + 77'777) * 8 / dtype.bits, random)});
    DeviceModel engine(device(), trainer.tensors());
    const auto expect_little_traffic = [&](const std::function<void()>& work) {
      const std::uint64_t before = device().traffic();
      work();
      EXPECT_LT(device().traffic() - before, kMiB / 2);
    };
    RepeatablePublisher run(Encoding::automatic, CopyPlace::gpu);
    run.publisher.publish(trainer.on_device());
    Follower follower(run.store);
    for (const bool captures : {false, true, false}) {
      trainer.change(0.002, random);
      expect_little_traffic([&] {
        if (captures) run.publisher.capture(trainer.on_device());
        captures ? run.publisher.publish_captured() : run.publisher.publish(trainer.on_device());
      });
      if (!captures) expect_little_traffic([&] { follower.prepare(engine.on_device())->commit(); });
    }
    EXPECT_TRUE(engine.device_bytes() == trainer.host_bytes());
  }
}

TEST_P(SameAsHost, ADeltaFileIsMadeAndApplied) {
  Random random(1);
  DeviceModel before(device(), {draw_tensor("BF16", 2 * kMiB + 5, random), draw_tensor("I8", 999, random)});
  DeviceModel after(device(), before.tensors());
  after.change(0, 0.002, random);
  const auto diff = [](const TensorViews& from, const TensorViews& to) {
    Bytes delta;
    diff_tensors(from, to, [&](ByteView bytes) { append(delta, bytes); });
    return delta;
  };
  const auto patch = [&](ByteView rest) {
    patch_tensors(before.on_device(), [&](MutableByteView out) {
      const std::size_t size = std::min(out.size(), rest.size());
      std::ranges::copy(rest.first(size), out.begin());
      rest = rest.subspan(size);
      return size;
    });
  };
  const std::uint64_t traffic = device().traffic();
  const Bytes delta = diff(before.on_device(), after.on_device());
  EXPECT_TRUE(delta == diff(before.on_host(), after.on_host()));
  patch(delta);
  EXPECT_LT(device().traffic() - traffic, kMiB / 2);
  EXPECT_ERROR(wrong_base, "is not what the delta builds on", patch(delta));
  EXPECT_TRUE(before.device_bytes() == after.host_bytes());
}

TEST_P(SameAsHost, ABlockThatIsSmallerWithoutItsBase) {
  Random random(1);
  DeviceModel model(device(), {{"BF16", kMiB, 0, Bytes(2 * kMiB)}});
  RepeatablePublisher from_host;
  RepeatablePublisher from_device(Encoding::automatic, CopyPlace::gpu);
  model.change(0.02, random);
  from_host.publisher.publish(model.on_host());
  from_device.publisher.publish(model.on_device());
  DeviceModel zeros(device(), {{"BF16", kMiB, 0, Bytes(2 * kMiB)}});
  EXPECT_LT(from_host.publisher.publish(zeros.on_host()).delta_size.value(), 2 * kKiB);
  from_device.publisher.publish(zeros.on_device());
  EXPECT_TRUE(from_device.store->contents() == from_host.store->contents());
}

TEST_P(SameAsHost, ATrainingStateThatIsCopiedOnlyAfterTheCommit) {
  for (const CopyTime copy_time : {CopyTime::at_commit, CopyTime::never}) {
    Random random(1);
    DeviceModel trainer(device(), {draw_tensor("BF16", 2 * kMiB, random), draw_tensor("F32", kMiB, random)});
    const auto store = std::make_shared<HookedStore>();
    std::vector<std::string> notices;
    const Runtime runtime = noting_runtime(notices);
    RankShare share(Repository(store), true, {.is_training_state = true}, runtime);
    StepPublisher steps(store, {.anchor_every = 0}, runtime);
    const AskRanks ask = [&](const Bytes& order) { return std::vector{std::optional(share.serve(order))}; };
    for (int step = 0; step < 5; ++step) {
      trainer.change(0, step % 4 == 3 ? 0 : 0.01, random);
      trainer.change(1, 0.9, random);
      share.capture(trainer.on_device(), {{"t0", {{0, 4 * kMiB}}}, {"t1", {{0, 4 * kMiB}}}}, {}, {},
                    copy_time);
      store->pack_bytes_read = 0;
      const Published published = lead_ranks(steps, share.layout(), {}, ask);
      EXPECT_EQ(store->pack_bytes_read > 0, step > 0 && copy_time == CopyTime::never);
      EXPECT_EQ(published.digests, digest_tensors(trainer.on_host()));
      EXPECT_NO_THROW(Follower(store).load());
    }
    EXPECT_THAT(notices, testing::IsEmpty());
  }
}

// These changes overflow the arena, and these blocks the number of tasks.
TEST_P(SameAsHost, StepsThatTakeSeveralBatches) {
  Random random(1);
  std::vector<TwinTensor> tensors{draw_tensor("BF16", 6 * kMiB, random)};
  while (tensors.size() < 900) tensors.push_back(draw_tensor("F64", 300, random));
  DeviceModel trainer(device(), tensors);
  DeviceModel engine(device(), tensors);
  RepeatablePublisher from_host;
  RepeatablePublisher from_device(Encoding::automatic, CopyPlace::gpu);
  for (int step = 0; step < 4; ++step) {
    from_host.publisher.publish(trainer.on_host());
    from_device.publisher.capture(trainer.on_device());
    from_device.publisher.publish_captured();
    if (step < 3) trainer.change(0.11, random);
  }
  EXPECT_TRUE(from_device.store->contents() == from_host.store->contents());
  Follower(from_device.store).prepare(engine.on_device())->commit();
  EXPECT_TRUE(engine.device_bytes() == trainer.host_bytes());
}

}  // namespace
}  // namespace pulsepack::test

#include "device/batch.h"
#include "device/device_model.h"
#include "pulsepack/follower.h"

namespace pulsepack::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::uint64_t kModelSize = 3 * kMiB;

struct Training {
  explicit Training(Device& device, CopyPlace where = CopyPlace::gpu)
      : trainer(device, {draw_tensor("BF16", kModelSize / 2, random)}),
        engine(device, trainer.tensors()),
        run(Encoding::automatic, where) {
    run.publisher.publish(trainer.on_device());
  }

  Published step() {
    trainer.change(0.01, random);
    return run.publisher.publish(trainer.on_device());
  }

  testing::AssertionResult follows() {
    follower.prepare(engine.on_device())->commit();
    return testing::AssertionResult(engine.device_bytes() == trainer.host_bytes());
  }

  Random random;
  DeviceModel trainer;
  DeviceModel engine;
  RepeatablePublisher run;
  std::vector<std::string> notices;
  Follower follower{run.store, {}, noting_runtime(notices)};
};

class DeviceFaults : public OnEachDevice {};
ON_EACH_DEVICE(DeviceFaults);

TEST_P(DeviceFaults, AFailedPublishLeavesTheCopyAtTheLastStep) {
  for (const CopyPlace where : {CopyPlace::gpu, CopyPlace::host}) {
    Training training(device(), where);
    training.run.store->refuse("put", "manifests/");
    EXPECT_ERROR(unavailable, "", training.step());
    training.run.store->before = nullptr;
    EXPECT_LT(training.step().delta_size.value(), kModelSize / 20);
    EXPECT_EQ(training.run.store->pack_bytes_read, 0);
    EXPECT_TRUE(training.follows());
  }
}

TEST_P(DeviceFaults, WeightsThatChangeAreRefusedAndThenRebuilt) {
  for (const bool is_before_prepare : {true, false}) {
    Training training(device());
    training.step();
    ASSERT_TRUE(training.follows());
    training.step();
    const auto update = is_before_prepare ? nullptr : training.follower.prepare(training.engine.on_device());
    Bytes spoiled = training.engine.copy(0).get();
    spoiled[kMiB + 1] ^= 0x40;
    training.engine.copy(0).set(spoiled);
    EXPECT_ERROR(wrong_base, "tensor 't0'", update ? update->commit() : (void)training.follows());
    EXPECT_TRUE(training.engine.copy(0).get() == spoiled);
    EXPECT_TRUE(training.follows());
  }
}

TEST_P(DeviceFaults, ADamagedDeltaIsBlamedOnTheStore) {
  Training training(device());
  training.step();
  const std::vector<Bytes> before = training.engine.device_bytes();
  for (const std::string& key : training.run.store->keys("deltas/")) {
    if (key.ends_with(".pack")) training.run.store->flip_bit(key, 999);
  }
  EXPECT_ERROR(corrupt, "", training.follows());
  EXPECT_TRUE(training.engine.device_bytes() == before);
}

// The zeros that fill a block's last tile look like members of class 0.
TEST_P(DeviceFaults, ARankPastTheLastMemberIsNoticed) {
  const DeviceCopy zeros(device(), Bytes(1002));
  for (std::uint32_t rank : {500, 501, 9000}) {
    const std::unique_ptr<Workspace> workspace = Workspace::open(device(), 1);
    const ArenaRange arena = workspace->clear_arena();
    EditRoom room(arena.host, arena.address);
    const std::uint64_t step = 1;
    const Residual residual{{2, 8, 0, 2}, {&rank, 1}, &step, {IndexList(&rank, 1)}};
    BatchBlock block{{{&device(), zeros.address()}, {{room.add(residual).value()}}}, {}, 1002};
    ASSERT_EQ(run_batch(*workspace, room.used(), std::array{&block}, {}), 1);
    EXPECT_EQ(block.is_made, rank == 500);
  }
}

TEST(DeviceFallback, TooLittleMemoryMeansTheHostAndANotice) {
  // There is no room at all, room for all but the blocks, or less room than the device claims.
  for (const auto& [free, largest] :
       {std::pair(kMiB, kGiB), std::pair(kGiB, 5 * kMiB), std::pair(kGiB, kMiB)}) {
    SimulatedDevice device;
    Training training(device);
    device.total = device.used + free;
    device.largest_allocation = largest;
    training.step();
    EXPECT_TRUE(training.follows());
    for (const std::vector<std::string>& notices : {training.run.notices, training.notices}) {
      EXPECT_THAT(notices, Contains(HasSubstr("the simulated GPU has too little free memory")));
      EXPECT_THAT(notices, Each(HasSubstr("too little free memory")));
    }
  }
}

TEST(DeviceFallback, MissingKernelsAreReportedOnce) {
  SimulatedDevice device;
  device.missing_kernels = "no nvcc";
  Training training(device);
  training.step();
  EXPECT_TRUE(training.follows());
  EXPECT_THAT(training.run.notices, ElementsAre(HasSubstr("cannot run the kernels (no nvcc)")));
  EXPECT_THAT(training.notices, IsEmpty());
  EXPECT_EQ(device.used, 2 * kModelSize + 2 * training.trainer.tensors()[0].misalignment);
}

TEST(DeviceFallback, NoFailureOfAKernelGivesWrongWeights) {
  for (std::int64_t launches = 0;; ++launches) {
    SimulatedDevice device;
    Training training(device);
    device.launches_until_failure = launches;
    try {
      training.step();
      EXPECT_TRUE(training.follows()) << launches;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("the simulated GPU failed"));
    }
    if (device.launches_until_failure >= 0) break;
    training.step();
    EXPECT_TRUE(training.follows()) << launches;
  }
}

TEST(CopyPlace, ByDefaultNothingStaysOnTheDeviceBetweenSteps) {
  SimulatedDevice device;
  Random random(1);
  DeviceModel trainer(device, {draw_tensor("BF16", kModelSize / 2, random)});
  const std::uint64_t used = device.used;
  TensorPublisher publisher(std::make_shared<HookedStore>());
  for (int step = 0; step < 3; ++step) {
    publisher.publish(trainer.on_device());
    EXPECT_EQ(device.used, used);
    trainer.change(0.01, random);
  }
  EXPECT_EQ(device.pinned, kModelSize);
}

TEST(CopyPlace, TheCopyMovesWithItsContents) {
  SimulatedDevice device;
  Training training(device, CopyPlace::host);
  const std::uint64_t without_copy = device.used;
  const auto use_after_step = [&](CopyPlace place) {
    training.run.publisher.place_copy(place);
    training.step();
    return std::pair(device.used - without_copy, device.pinned.load());
  };
  const std::pair<std::uint64_t, std::uint64_t> on_device(kModelSize, 0);
  const std::pair<std::uint64_t, std::uint64_t> pinned(0, kModelSize);
  EXPECT_EQ(use_after_step(CopyPlace::host), pinned);
  EXPECT_EQ(use_after_step(CopyPlace::gpu), on_device);
  EXPECT_EQ(use_after_step(CopyPlace::host), pinned);
  EXPECT_EQ(training.run.store->pack_bytes_read, 0);
  EXPECT_THAT(training.run.notices, IsEmpty());
  EXPECT_TRUE(training.follows());
}

TEST(CopyPlace, ACopyThatCannotBeAllocatedStaysOnTheHost) {
  SimulatedDevice device;
  Training training(device, CopyPlace::host);
  training.run.publisher.place_copy(CopyPlace::gpu);
  device.largest_allocation = kModelSize - 1;
  training.step();
  EXPECT_THAT(training.run.notices, Contains(HasSubstr("no room for the publisher's copy")));
  EXPECT_TRUE(training.follows());
}

TEST(CopyPlace, ACopyThatCannotBePinnedIsReportedOnce) {
  SimulatedDevice device;
  device.can_pin = false;
  Training training(device, CopyPlace::host);
  training.step();
  training.step();
  EXPECT_THAT(training.run.notices, ElementsAre(HasSubstr("cannot be pinned")));
  EXPECT_TRUE(training.follows());
}

TEST(SeveralDevices, EachWorksOnItsOwnTensors) {
  SimulatedDevice first;
  SimulatedDevice second;
  Random random(1);
  const auto draw = [&] { return draw_tensor("BF16", kMiB, random); };
  const std::vector<TwinTensor> tensors{draw(), draw(), draw(), draw()};
  const auto spread = [](DeviceModel& a, DeviceModel& b) {
    return TensorViews{a.on_device()[0], b.on_device()[1], b.on_host()[2], a.on_device()[3]};
  };
  std::array trainer{DeviceModel(first, tensors), DeviceModel(second, tensors)};
  std::array engine{DeviceModel(first, tensors), DeviceModel(second, tensors)};
  RepeatablePublisher run(Encoding::automatic, CopyPlace::gpu);
  for (int step = 0; step < 3; ++step) {
    run.publisher.publish(spread(trainer[0], trainer[1]));
    for (DeviceModel& part : trainer) part.change(step < 2 ? 0.002 : 0, random);
  }
  EXPECT_EQ(first.pinned, 8 * kMiB);
  const std::uint64_t before = first.traffic() + second.traffic();
  Follower(run.store).prepare(spread(engine[0], engine[1]))->commit();
  EXPECT_LT(first.traffic() + second.traffic() - before, kMiB);
  EXPECT_EQ(digest_tensors(spread(engine[0], engine[1])), digest_tensors(spread(trainer[0], trainer[1])));
}

}  // namespace
}  // namespace pulsepack::test

// A rank that keeps its copy in memory is killed, or runs out of space, at each of its system calls.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "crash/scenarios.h"
#include "crash/system_calls.h"
#include "pulsepack/mirror.h"
#include "store/memory_store.h"
#include "support/safetensors_builder.h"

namespace pulsepack::test {
namespace {

using TensorBytes = std::vector<Bytes>;

struct RankInMemory {
  RankInMemory(const std::shared_ptr<Store>& store, const fs::path& directory)
      : mirror(store, directory, {}, kOneThread, Mirror::Keeping::memory) {}

  const TensorBytes& go_to(std::uint64_t step) {
    const std::unique_ptr<FollowerUpdate> update = mirror.prepare({Step{step}});
    if (!update) return tensors;
    tensors.resize(update->tensor_count());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const std::optional<TensorPatch> patch = update->patch(i);
      if (patch && patch->indices.empty()) tensors[i] = patch->values;
      for (std::size_t k = 0; patch && k < patch->indices.size(); ++k)
        std::copy_n(&patch->values[2 * k], 2, &tensors[i][2 * patch->indices[k]]);
    }
    update->commit();
    return tensors;
  }

  Mirror mirror;
  TensorBytes tensors;
};

// The parameter is the step that is cut off: the first, a sparse one, or one whose patch outgrows the ring.
class RankCutOff : public testing::TestWithParam<std::uint64_t> {
 protected:
  RankCutOff() {
    TensorBytes tensors(GetParam() == 2 ? 5 : 3, Bytes(GetParam() == 2 ? 140 * kKiB : 4 * kKiB));
    for (std::uint64_t step = 0; step < 4; ++step) {
      std::vector<TestTensor> file;
      for (Bytes& bytes : tensors) {
        for (std::size_t i = 0; i < bytes.size(); i += step == 2 ? 2 : 500) bytes[i] += 1 + file.size();
        file.push_back({std::to_string(file.size()), "BF16", {bytes.size() / 2}, bytes});
      }
      steps.push_back(tensors);
      publish_tree(store, step, {{"model.safetensors", safetensors_file(file)}});
    }
  }

  // `cut_off` is to hit the call with that number, and says whether the update came so far.
  void try_each_call(const std::function<bool(RankInMemory&, int number)>& cut_off) {
    const std::uint64_t step = GetParam();
    int number = 0;
    // Long writes come in many pieces.
    for (bool was_hit = true; was_hit; number += step == 2 ? 7 : 1) {
      SCOPED_TRACE(number);
      const TempDir directory;
      RankInMemory other(store, directory.path());
      RankInMemory rank(store, directory.path());
      std::unique_ptr<FollowerUpdate> waiting = step > 0 ? other.mirror.prepare({Step{step - 1}}) : nullptr;
      if (step > 0) rank.go_to(step - 1);
      was_hit = cut_off(rank, number);
      for (std::size_t i = 0; waiting && i < waiting->tensor_count(); ++i)
        ASSERT_TRUE(waiting->whole(i).value().values == steps[step - 1][i]);
      for (const std::uint64_t next : {step, step + 1}) {
        ASSERT_TRUE(rank.go_to(next) == steps[next]);
        ASSERT_TRUE(other.go_to(next) == steps[next]);
      }
      // The last-seen chain, a lock, and a note for each rank.
      ASSERT_EQ(entries_of(directory / ".pulsepack").size(), 4U);
    }
    EXPECT_GT(number, 4);
  }

  Interception without_real_syncs{[](const SystemCall&) { return 0; }};
  std::shared_ptr<Store> store = std::make_shared<MemoryStore>();
  std::vector<TensorBytes> steps;
};

TEST_P(RankCutOff, ByAKillLeavesTheOthersRight) {
  try_each_call([&](RankInMemory& rank, int number) {
    const pid_t child = ::fork();
    if (child == 0) {
      // Reads count too, since only they come between the blocks that a patch changes in memory.
      const Interception killing([&](const SystemCall&) { return number-- == 0 ? ::raise(SIGKILL) : 0; });
      rank.go_to(GetParam());
      ::_exit(0);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    EXPECT_THAT(status, testing::AnyOf(0, SIGKILL));
    return status != 0;
  });
}

TEST_P(RankCutOff, ByALackOfSpaceGoesOnLater) {
  try_each_call([&](RankInMemory& rank, int number) {
    const Interception full(
        [&](const SystemCall& call) { return !call.only_reads && number-- == 0 ? ENOSPC : 0; });
    try {
      EXPECT_TRUE(rank.go_to(GetParam()) == steps[GetParam()]);
    } catch (const Error& error) {
      EXPECT_TRUE(is_disk_full(error)) << error.what();
    }
    return number < 0;
  });
}

INSTANTIATE_TEST_SUITE_P(EachKindOfStep, RankCutOff, testing::Values(0, 1, 2));

}  // namespace
}  // namespace pulsepack::test

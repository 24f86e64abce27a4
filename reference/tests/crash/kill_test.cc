// Real processes that publish and pull without end, killed at random times.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "checkpoint/state_folder.h"
#include "crash/scenarios.h"
#include "crash/system_calls.h"
#include "pulsepack/history.h"
#include "pulsepack/pull.h"

namespace pulsepack::test {
namespace {

constexpr int kKills = 200;

class Killed : public testing::Test {
 protected:
  void TearDown() override { ::munmap(next, sizeof(*next)); }

  // Runs `work(next)` again and again in a child, and kills that within about two rounds.
  void kill_during(const std::function<void(std::uint64_t)>& work) {
    const auto round = [&] {
      work(*next);
      ++*next;
    };
    // The parent goes first, which shows that the run after a kill succeeds, and how long one takes.
    const auto start = std::chrono::steady_clock::now();
    round();
    const auto length = std::chrono::steady_clock::now() - start;
    const pid_t child = ::fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      try {
        while (true) round();
      } catch (const std::exception& error) {
        fmt::print(stderr, "{}\n", error.what());
        ::_exit(1);
      }
    }
    std::this_thread::sleep_for(length * std::uniform_real_distribution(0.0, 2.0)(random));
    ::kill(child, SIGKILL);
    int status = 0;
    ::waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  }

  // A kill loses no write, so syncs would only take time.
  Interception without_real_syncs{[](const SystemCall&) { return 0; }};
  TempDir temp;
  std::shared_ptr<Store> store = open_store(temp / "store");
  const std::vector<Tree>& steps = varied_steps();
  std::mt19937 random{1};
  // How many rounds have succeeded, in any process.
  std::atomic<std::uint64_t>* next =
      new (::mmap(nullptr, sizeof(*next), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          std::atomic<std::uint64_t>(0);
};

TEST_F(Killed, PublishLosesNoCommittedStep) {
  for (std::size_t i = 0; i < steps.size(); ++i) write_tree(temp / std::to_string(i), steps[i]);
  for (int kill = 0; kill < kKills; ++kill) {
    ASSERT_NO_FATAL_FAILURE(kill_during([&](std::uint64_t step) {
      Publisher(store, {.anchor_every = 4}).publish(temp / std::to_string(step % steps.size()), {Step{step}});
    }));
    const std::uint64_t head = number_of(read_history(*store, {.last = 1}).steps.back().step);
    ASSERT_THAT(head, testing::AnyOf(*next - 1, next->load()));
    ASSERT_TRUE(restored_tree(*store, {}) == steps[head % steps.size()]);
  }
  for (std::uint64_t step = 0; step < *next; ++step)
    ASSERT_TRUE(restored_tree(*store, {Step{step}}) == steps[step % steps.size()]) << step;
}

// Covers LOC-2, LOC-7.
TEST_F(Killed, PullIsWholeOrRecovers) {
  for (std::size_t i = 0; i < steps.size(); ++i) publish_tree(store, i, steps[i]);
  const fs::path directory = temp / "copy";
  write_tree(directory, kUsersFiles);
  int torn = 0;
  for (int kill = 0; kill < kKills; ++kill) {
    ASSERT_NO_FATAL_FAILURE(
        kill_during([&](std::uint64_t round) { pull(store, directory, {Step{round % steps.size()}}); }));
    torn += fs::exists(journal_of(directory)) ? 1 : 0;
    std::optional<Step> held;
    ASSERT_EQ(check_pulled_directory(directory, {}, held), "");
    ASSERT_THAT(number_of(held.value()), testing::AnyOf((*next - 1) % steps.size(), *next % steps.size()));
  }
  RecordProperty("torn", torn);
  EXPECT_GT(torn, 0);
}

}  // namespace
}  // namespace pulsepack::test

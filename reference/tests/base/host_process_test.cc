#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/child_shell.h"
#include "base/file_lock.h"
#include "base/usable_cores.h"
#include "base/usable_memory.h"
#include "support/helpers.h"

namespace pulsepack::test {
namespace {

// Runs `check` in the child of a fork(), and gives its answer.
bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(check() ? 0 : 1);
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

TEST(HostProcess, NoFileTakesAClosedStandardDescriptor) {
  const TempDir folder;
  EXPECT_TRUE(holds_in_child([&] {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::close(stream);
    return File::create(folder / "weights").descriptor() > STDERR_FILENO &&
           File::scratch(folder.path()).descriptor() > STDERR_FILENO;
  }));
}

TEST(HostProcess, AChildHoldsNoLock) {
  const TempDir folder;
  std::optional<FileLock> lock(File::open_for_update(folder / "lock"));
  ASSERT_TRUE(lock->try_lock(FileLock::Kind::exclusive));
  EXPECT_TRUE(holds_in_child([&] { return !lock->is_held(); }));
  EXPECT_FALSE(FileLock(File::open_for_update(folder / "lock")).try_lock(FileLock::Kind::shared));

  auto [started, start] = File::pipe();
  const pid_t idle = ::fork();
  if (idle == 0) ::_exit(static_cast<int>(::write(start.descriptor(), "", 1) + ::pause()));
  char signal = 0;
  ASSERT_EQ(::read(started.descriptor(), &signal, 1), 1);
  lock.reset();
  EXPECT_TRUE(FileLock(File::open_for_update(folder / "lock")).try_lock(FileLock::Kind::exclusive));
  ::kill(idle, SIGKILL);
  ::waitpid(idle, nullptr, 0);
}

TEST(HostProcess, ACommandsStatusSurvivesAnIgnoredSigchld) {
  EXPECT_TRUE(holds_in_child([] {
    (void)std::signal(SIGCHLD, SIG_IGN);
    ChildShell shell("exit 7", {});
    while (!shell.exit_status()) std::this_thread::yield();
    return shell.exit_status() == 7;
  }));
}

TEST(HostProcess, TheTightestQuotaOfAnyControlGroupCounts) {
  const TempDir folder;
  const auto quota = [&](std::string_view membership) {
    write_text(folder / "membership", membership);
    return cgroup_quota(folder / "membership", folder / "mounts");
  };
  write_text(folder / "mounts/job/cpu.max", "250000 100000\n");
  write_text(folder / "mounts/job/task/cpu.max", "max 100000\n");
  write_text(folder / "mounts/free/cpu.max", "max 100000\n");
  EXPECT_EQ(quota("0::/job/task\n"), 3U);
  EXPECT_EQ(quota("0::/free\n"), std::nullopt);
  write_text(folder / "mounts/cpu/pod/cpu.cfs_quota_us", "50000\n");
  write_text(folder / "mounts/cpu/pod/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(quota("5:memory:/free\n4:cpu,cpuacct:/pod\n"), 1U);
}

TEST(HostProcess, TheLeastRoomInAnyControlGroupCountsAndCachedFilesAreFree) {
  const TempDir folder;
  const auto room = [&](std::string_view membership) {
    write_text(folder / "proc/self/cgroup", membership);
    return usable_memory(folder / "proc", folder / "mounts");
  };
  write_text(folder / "proc/meminfo", "MemTotal: 90 kB\nMemFree: 2 kB\nMemAvailable: 10 kB\n");
  write_text(folder / "mounts/job/task/memory.max", "max\n");
  write_text(folder / "mounts/job/memory.max", "5000\n");
  write_text(folder / "mounts/job/memory.current", "4000\n");
  write_text(folder / "mounts/job/memory.stat", "file 900\nshmem 600\ninactive_file 100\nactive_file 200\n");
  EXPECT_EQ(room("0::/free\n"), 10240U);
  EXPECT_EQ(room("0::/job/task\n"), 1300U);
  write_text(folder / "mounts/job/memory.high", "3000\n");
  EXPECT_EQ(room("0::/job/task\n"), 0U);
  write_text(folder / "mounts/memory/memory.limit_in_bytes", "2000\n");
  write_text(folder / "mounts/memory/memory.usage_in_bytes", "1500\n");
  write_text(folder / "mounts/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 400\n");
  EXPECT_EQ(room("5:cpu:/job\n4:memory:/pod\n"), 900U);
}

TEST(HostProcess, TheAffinityMaskCounts) {
  EXPECT_TRUE(holds_in_child([] {
    cpu_set_t one{};
    CPU_SET(::sched_getcpu(), &one);
    return ::sched_setaffinity(0, sizeof one, &one) == 0 && usable_cores() == 1;
  }));
}

}  // namespace
}  // namespace pulsepack::test

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "store/store_helpers.h"

namespace pulsepack::test {
namespace {

pid_t run_in_child(const std::function<void()>& action) {
  const pid_t child = ::fork();
  if (child != 0) return child;
  try {
    action();
  } catch (...) {
    ::_exit(1);
  }
  ::_exit(0);
}

int wait_for_child(pid_t child) {
  int status = 0;
  ::waitpid(child, &status, 0);
  return status;
}

// The kernel ends the process in the middle of a write of more than 100 bytes.
void die_while_writing(const std::function<void()>& action) {
  const int status = wait_for_child(run_in_child([&] {
    const rlimit none{0, 0};
    const rlimit small{100, 100};
    ::setrlimit(RLIMIT_CORE, &none);
    ::setrlimit(RLIMIT_FSIZE, &small);
    static_cast<void>(std::signal(SIGXFSZ, SIG_DFL));
    action();
  }));
  ASSERT_TRUE(WIFSIGNALED(status));
}

// Covers STO-6.
TEST(DirectoryStore, ReadingCreatesNothing) {
  const TempDir folder;
  const auto store = open_store(folder / "absent");
  EXPECT_EQ(fetch(*store, "chain").state, State::absent);
  EXPECT_TRUE(keys_in(*store).empty());
  EXPECT_TRUE(store->honours_preconditions());
  EXPECT_FALSE(store->compare_and_swap("chain", {}, "some version"));
  store->remove("deltas/a");
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(DirectoryStore, WorksReadOnly) {
  const TempDir folder;
  write_text(folder / "chain", "text");
  fs::permissions(folder / "chain", fs::perms{0444});
  fs::permissions(folder.path(), fs::perms{0555});
  EXPECT_EQ(0, wait_for_child(run_in_child([&] {
              constexpr uid_t kNobody = 65534;  // root ignores permissions
              if (::geteuid() == 0 && ::setuid(kNobody) != 0) ::_exit(2);
              const auto store = open_store(folder.path());
              if (text_in(*store, "chain") != "text" || keys_in(*store).size() != 1) ::_exit(3);
              if (!throws(ErrorClass::io, "Permission denied", [&] { store->put("deltas/a", {}); }))
                ::_exit(4);
            })));
  fs::permissions(folder.path(), fs::perms::owner_all);
}

// Covers STO-2, STO-7.
TEST(DirectoryStore, AKillLeavesNoPartialObjectAndNoLock) {
  const TempDir folder;
  const auto store = open_store(folder.path());
  const Bytes large = random_bytes(1000, 1);
  die_while_writing([&] { store->put("deltas/a", large); });
  EXPECT_EQ(store->size_of("deltas/a"), std::nullopt);
  const std::vector<std::string> litter = keys_in(*store, "deltas/a");
  ASSERT_EQ(litter.size(), 1U);
  store->remove(litter[0]);

  for (int i = 0; i < 3; ++i) die_while_writing([&] { store->compare_and_swap("chain", large, {}); });
  EXPECT_THAT(keys_in(*store), testing::ElementsAre("chain.tmp"));
  EXPECT_TRUE(store->compare_and_swap("chain", large, {}));
  EXPECT_THAT(keys_in(*store), testing::ElementsAre("chain"));
}

// Covers STO-4.
TEST(DirectoryStore, ProcessesLoseNoUpdate) {
  const TempDir folder;
  open_store(folder.path())->put("chain", {});
  std::array<pid_t, 8> children{};
  for (pid_t& child : children) {
    child = run_in_child([&] {
      const auto store = open_store(folder.path());
      for (int added = 0; added < 10;) {
        VersionedObject chain = fetch(*store, "chain");
        chain.bytes.push_back(0);
        added += store->compare_and_swap("chain", chain.bytes, chain.version) ? 1 : 0;
      }
    });
  }
  for (const pid_t child : children) EXPECT_EQ(wait_for_child(child), 0);
  EXPECT_EQ(fs::file_size(folder / "chain"), 80U);
}

TEST(DirectoryStore, ListsOnlyWhatCanBeAnObject) {
  const TempDir folder;
  for (const char* path : {"store/README", "store/deltas/deep/a", "store/.git/config", "cold/a"})
    write_text(folder / path, "x");
  fs::create_directory_symlink(folder / "cold", folder / "store/anchors");
  const auto store = open_store(folder / "store");
  EXPECT_THAT(keys_in(*store), testing::ElementsAre("anchors/a"));
  EXPECT_EQ(fetch(*store, "deltas/deep").state, State::absent);
}

TEST(OpenStore, TakesFileUrls) {
  const TempDir folder;
  write_text(folder / "my run/chain", "text");
  EXPECT_EQ(text_in(*open_store("file://" + folder.path().string() + "/my%20run/"), "chain"), "text");
  EXPECT_ERROR(usage, "not a local file URL", open_store("file://run/store"));
}

TEST(OpenStore, RefusesWhatIsNoLocation) {
  EXPECT_ERROR(usage, "'ftp://'", open_store("ftp://127.0.0.1/run"));
  EXPECT_ERROR(usage, "empty", open_store(""));
  EXPECT_ERROR(usage, "must start with s3://", open_store("s3:/bucket/run"));
  EXPECT_ERROR(usage, "'#'", open_store("s3://bucket/run#2"));
  EXPECT_ERROR(usage, "above zero", open_store("http://127.0.0.1/run", {.connections = 0}));
}

}  // namespace
}  // namespace pulsepack::test

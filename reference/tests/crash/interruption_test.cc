// Every operation of a publish and of a pull is made to fail in turn, and the power is cut before each.
#include "crash/scenarios.h"
#include "crash/volatile_disk.h"
#include "support/hooked_store.h"

namespace pulsepack::test {
namespace {

enum class Failure { once, once_after_effect, from_then_on };

bool succeeds(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

// The first fault among the trees, or nothing.
std::string check_cuts(const Scenario& scenario, const std::set<Tree>& trees, bool succeeded) {
  for (const Tree& tree : trees) {
    const TempDir root;
    write_tree(root.path(), tree);
    if (std::string fault = scenario.check_and_finish(root.path(), succeeded); !fault.empty()) return fault;
  }
  return {};
}

// Cuts the power before each write of a run, and after its end. Syncs of paths whose end matches the
// pattern `unsynced` do nothing.
std::string check_every_cut(const Scenario& scenario, std::string_view unsynced = "no such file") {
  const TempDir root;
  scenario.set_up(root.path());
  VolatileDisk disk(root.path());
  std::set<Tree> trees;
  {
    const Interception watching([&](const SystemCall& call) {
      if (call.only_reads) return 0;
      trees.merge(disk.cut());
      if (call.name != "fsync" || !testing::Value(path_of_descriptor(call.descriptor).native(),
                                                  testing::ContainsRegex(std::string(unsynced) + "$"))) {
        disk.observe(call);
      }
      return 0;
    });
    scenario.run(root.path(), scenario.store(root.path()));
  }
  const std::string fault = check_cuts(scenario, disk.cut(), true);
  return fault.empty() ? check_cuts(scenario, trees, false) : fault;
}

class Interrupted : public testing::TestWithParam<const char*> {
 protected:
  Interception without_real_syncs{[](const SystemCall&) { return 0; }};
  std::unique_ptr<Scenario> scenario = make_scenario(GetParam());
};

TEST_P(Interrupted, ByEachStoreOperation) {
  for (const Failure failure : {Failure::once, Failure::once_after_effect, Failure::from_then_on}) {
    for (unsigned n = 0;; ++n) {
      const TempDir root;
      scenario->set_up(root.path());
      const auto store = std::make_shared<HookedStore>(scenario->store(root.path()));
      store->outage = {n, failure == Failure::once_after_effect, failure == Failure::from_then_on};
      const bool succeeded = succeeds([&] { scenario->run(root.path(), store); });
      ASSERT_EQ(scenario->check_and_finish(root.path(), succeeded), "") << "operation " << n;
      if (store->had_outage()) continue;
      EXPECT_TRUE(succeeded && n >= 4) << n;
      break;
    }
  }
}

// Failing all from one on is what a kill does. The power is cut too, after the run that succeeds.
// Covers LOC-2, LOC-5, LOC-6.
TEST_P(Interrupted, ByEachFileOperation) {
  for (const Failure failure : {Failure::once, Failure::from_then_on}) {
    for (unsigned n = 0;; ++n) {
      SCOPED_TRACE(fmt::format("failure {} of operation {}", static_cast<int>(failure), n));
      const TempDir root;
      scenario->set_up(root.path());
      VolatileDisk disk(root.path());
      unsigned calls = 0;
      bool is_failing = true;
      {
        const Interception failing([&](const SystemCall& call) {
          if (is_failing && (failure == Failure::once || !call.only_reads)) {
            const unsigned number = calls++;
            if (number == n || (number > n && failure == Failure::from_then_on))
              return call.only_reads ? EIO : ENOSPC;
          }
          disk.observe(call);
          return 0;
        });
        const auto run = [&] { scenario->run(root.path(), scenario->store(root.path())); };
        const bool succeeded = succeeds(run);
        is_failing = false;
        ASSERT_TRUE(succeeded || calls > n);
        if (!succeeded) {
          ASSERT_EQ(scenario->check(root.path(), false), "");
          run();
        }
      }
      ASSERT_EQ(check_cuts(*scenario, {disk.synced_tree()}, true), "");
      if (calls > n) continue;
      EXPECT_GT(n, 20U);
      break;
    }
  }
}

// Covers LOC-5, LOC-6, LOC-7.
TEST_P(Interrupted, ByAPowerCutAtEachMoment) { EXPECT_EQ(check_every_cut(*scenario), ""); }

INSTANTIATE_TEST_SUITE_P(, Interrupted, testing::ValuesIn(kScenarioNames),
                         [](const auto& test) { return std::string(test.param); });

TEST(PowerCut, CatchesARemovedSync) {
  const Interception without_real_syncs([](const SystemCall&) { return 0; });
  const std::map<std::string, std::vector<std::string>> removed{
      {"patching_pull", {"/prepared", "/model.safetensors", "/\\.pulsepack", "/\\.held\\..*"}},
      {"resharding_pull", {"/staged/.*", "/staged", "/copy", "/copy/a"}},
      {"publish_with_anchor", {"\\.pack.*", "/deltas", "/chain\\.tmp", "/store"}}};
  for (const auto& [name, paths] : removed) {
    const std::unique_ptr<Scenario> scenario = make_scenario(name);
    for (const std::string& path : paths) EXPECT_NE(check_every_cut(*scenario, path), "") << path;
  }
}

}  // namespace
}  // namespace pulsepack::test

// Publishes and pulls to interrupt, and what has to be true afterwards.
#pragma once

#include "pull/drifting_model.h"

namespace pulsepack::test {

// All its files are under a root that the caller gives. The checks return what is wrong, or nothing.
class Scenario {
 public:
  virtual ~Scenario() = default;

  virtual void set_up(const fs::path& root) const = 0;
  virtual std::shared_ptr<Store> store(const fs::path& root) const = 0;
  virtual void run(const fs::path& root, const std::shared_ptr<Store>& store) const = 0;
  // Whether the root is at the state before or after, and at the latter if run() has `succeeded`.
  virtual std::string check(const fs::path& root, bool succeeded) const = 0;

  // check(), then another run, which has to succeed, and check() again.
  std::string check_and_finish(const fs::path& root, bool succeeded) const;
};

inline constexpr std::array kScenarioNames = {"first_publish", "publish_with_anchor", "publish_rewind",
                                              "cold_pull",     "patching_pull",       "resharding_pull",
                                              "adopting_pull"};
std::unique_ptr<Scenario> make_scenario(std::string_view name);

// Steps that take a directory through patches, replacements, removals and paths that change their kind.
const std::vector<Tree>& varied_steps();
inline const Tree kUsersFiles{{"notes.txt", {1, 2, 3}}};

// Checks that the directory is whole or says that it is torn, and that it recovers with no store. `before` is
// what it holds if no step was ever committed. Sets `held` to the step that it ends at.
std::string check_pulled_directory(const fs::path& directory, const Tree& before, std::optional<Step>& held);

// Restores into a new directory.
Tree restored_tree(Store& store, const StepSelector& step);

inline const Runtime kOneThread{.threads = 1, .sleep = [](std::chrono::milliseconds) {}};

}  // namespace pulsepack::test

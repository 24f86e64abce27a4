#include "crash/scenarios.h"

#include "checkpoint/local_checkpoint.h"
#include "checkpoint/state_folder.h"
#include "pulsepack/history.h"
#include "pulsepack/pull.h"
#include "pulsepack/restore.h"
#include "store/memory_store.h"

namespace pulsepack::test {
namespace {

class PublishScenario final : public Scenario {
 public:
  // The store has the first `earlier` steps, and gets the next one's content under the number `step`.
  PublishScenario(std::size_t earlier, std::uint64_t step) : earlier_(earlier), step_{step} {
    write_tree(input_.path(), varied_steps()[earlier]);
    const TempDir root;
    for (std::size_t i = 0; i < earlier; ++i) publish_tree(store(root.path()), i, varied_steps()[i]);
    files_ = read_tree(root.path());
  }

  void set_up(const fs::path& root) const override { write_tree(root, files_); }
  std::shared_ptr<Store> store(const fs::path& root) const override {
    return open_store(root / "store", {}, kOneThread);
  }
  void run(const fs::path&, const std::shared_ptr<Store>& store) const override {
    Publisher(store, {.anchor_every = 2}, kOneThread)
        .publish(input_.path(), {.step = step_, .rewind = number_of(step_) < earlier_});
  }

  std::string check(const fs::path& root, bool succeeded) const override {
    const std::shared_ptr<Store> opened = store(root);
    const auto kept = opened->size_of("chain") ? read_history(*opened).steps : std::vector<KeptStep>();
    if (kept.size() != earlier_ + 1 && (succeeded || kept.size() != earlier_))
      return fmt::format("the store keeps {} steps", kept.size());
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (restored_tree(*opened, {.manifest = kept[i].manifest}) != varied_steps()[i])
        return "a step has wrong bytes";
    }
    return {};
  }

 private:
  std::size_t earlier_;
  Step step_;
  TempDir input_;
  Tree files_;
};

class PullScenario final : public Scenario {
 public:
  PullScenario(Tree unknown_files, std::optional<Step> from, Step to)
      : before_(merged(std::move(unknown_files), kUsersFiles)), from_(from), to_(to) {
    for (std::size_t i = 0; i < varied_steps().size(); ++i) publish_tree(store_, i, varied_steps()[i]);
  }

  void set_up(const fs::path& root) const override {
    write_tree(root / "copy", before_);
    if (!from_) return;
    pull(store_, root / "copy", {from_}, {}, kOneThread);
    if (fs::exists(root / "copy/optimizer.pt"))
      fs::create_hard_link(root / "copy/optimizer.pt", root / "link");
  }
  std::shared_ptr<Store> store(const fs::path&) const override { return store_; }
  void run(const fs::path& root, const std::shared_ptr<Store>& store) const override {
    pull(store, root / "copy", {to_}, {}, kOneThread);
  }

  std::string check(const fs::path& root, bool succeeded) const override {
    std::optional<Step> held;
    if (std::string fault = check_pulled_directory(root / "copy", before_, held); !fault.empty())
      return fault;
    if (held != to_ && (succeeded || held != from_)) return "a committed step was lost";
    if (from_ && read_file(root / "link", kGiB) != varied_steps()[number_of(*from_)].at("optimizer.pt"))
      return "it wrote through a hard link";
    return {};
  }

 private:
  std::shared_ptr<Store> store_ = std::make_shared<MemoryStore>();
  Tree before_;
  std::optional<Step> from_;
  Step to_;
};

}  // namespace

std::string Scenario::check_and_finish(const fs::path& root, bool succeeded) const {
  try {
    if (std::string fault = check(root, succeeded); !fault.empty()) return fault;
    run(root, store(root));
    return check(root, true);
  } catch (const Error& error) {
    return error.what();
  }
}

std::unique_ptr<Scenario> make_scenario(std::string_view name) {
  if (name == "first_publish") return std::make_unique<PublishScenario>(0, 0);
  if (name == "publish_with_anchor") return std::make_unique<PublishScenario>(2, 2);
  if (name == "publish_rewind") return std::make_unique<PublishScenario>(2, 1);
  if (name == "cold_pull") return std::make_unique<PullScenario>(Tree(), std::nullopt, Step{1});
  if (name == "patching_pull") return std::make_unique<PullScenario>(Tree(), Step{0}, Step{1});
  if (name == "resharding_pull") return std::make_unique<PullScenario>(Tree(), Step{1}, Step{2});
  return std::make_unique<PullScenario>(varied_steps()[0], std::nullopt, Step{1});
}

const std::vector<Tree>& varied_steps() {
  static const std::vector<Tree> kSteps = [] {
    DriftingModel model(1500);
    const auto with = [](Tree tree, std::uint64_t seed, const Tree& more) {
      tree["optimizer.pt"] = random_bytes(5000, seed);
      return merged(tree, more);
    };
    const Tree early{{"a", {1}}, {"b/deep/c", {2}}, {"empty/", {}}};
    std::vector<Tree> steps{with(model.one_file(), 0, early)};
    steps.push_back(with(model.drift().one_file(), 1, early));
    steps.push_back(with(model.drift().two_shards(), 2, {{"a/inner", {3}}, {"b", {4}}, {"empty", {5}}}));
    return steps;
  }();
  return kSteps;
}

std::string check_pulled_directory(const fs::path& directory, const Tree& before, std::optional<Step>& held) {
  const bool is_torn = fs::exists(journal_of(directory));
  if (is_torn && !throws(ErrorClass::torn, "", [&] { (void)LocalCheckpoint(directory); }))
    return "a reader accepts a torn directory";
  const Tree found = read_tree(directory);
  const std::optional<PulledStep> step =
      Puller(std::make_shared<MemoryStore>(), directory, {}, kOneThread).held();
  if (fs::exists(journal_of(directory))) return "it does not recover from local data";
  held = step ? std::optional(step->step) : std::nullopt;
  const Tree expected = held ? merged(varied_steps().at(number_of(*held)), kUsersFiles) : before;
  if (!is_torn && found != expected) return "it has wrong bytes, and does not say that it is torn";
  return read_tree(directory) == expected ? "" : "it has wrong bytes after its recovery";
}

Tree restored_tree(Store& store, const StepSelector& step) {
  const TempDir out;
  restore(store, out / "step", {step}, kOneThread);
  return read_tree(out / "step");
}

}  // namespace pulsepack::test

// Writers, followers of each kind and a maintainer on one store, with faults, against a model. One actor runs
// at a time: it is interrupted by running another inside one of its store calls, so a seed fixes the whole
// history. PULSEPACK_SIMULATION_SEED=N replays one seed and prints its trace.
#include <future>
#include <random>

#include "checkpoint/local_checkpoint.h"
#include "publish/rank_leader.h"
#include "publish/rank_share.h"
#include "pulsepack/compact.h"
#include "pulsepack/mirror.h"
#include "pulsepack/prune.h"
#include "pulsepack/pull.h"
#include "pulsepack/restore.h"
#include "pulsepack/rewind.h"
#include "pulsepack/verify.h"
#include "support/hooked_store.h"
#include "support/safetensors_builder.h"

namespace pulsepack::test {
namespace {

using Weights = std::map<std::string, Bytes>;

TensorViews views_of(const Weights& weights) {
  TensorViews views;
  for (const auto& [name, bytes] : weights)
    views.push_back({name, "BF16", {bytes.size() / 2}, bytes.data(), bytes.size(), true});
  return views;
}

// Versions of one model. They share their tensors' shapes, which a follower in memory needs.
struct Contents {
  Contents() {
    Weights version{{"frozen", random_bytes(600, 2)}, {"w", random_bytes(400, 1)}};
    for (std::size_t i = 0; i < 6; ++i) {
      ++version["w"][2 * i];
      weights.push_back(version);
      const TestTensor frozen{"frozen", "BF16", {300}, version["frozen"]};
      const TestTensor moving{"w", "BF16", {200}, version["w"]};
      trees.push_back(
          {{"config.json", Bytes(i == 5 ? 3 : 2, '1')}, {"a.safetensors", safetensors_file({moving})}});
      trees.back()[i == 4 ? "c.safetensors" : "b.safetensors"] = safetensors_file({frozen});
      write_tree(path_of(i), trees.back());
      checkpoints.push_back(std::make_unique<LocalCheckpoint>(path_of(i)));
    }
  }

  fs::path path_of(std::size_t version) const { return folder / std::to_string(version); }

  TempDir folder;
  std::vector<Weights> weights;
  std::vector<Tree> trees;
  std::vector<std::unique_ptr<LocalCheckpoint>> checkpoints;
  SigningKey key = SigningKey::from_seed(random_bytes(32, 1));
};

// One actor's connection to the shared store.
struct Link : HookedStore {
  using HookedStore::HookedStore;

  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override {
    VersionedObject object = HookedStore::get(key, max_size, known);
    if (key == kChainKey && stale_chain) return *std::exchange(stale_chain, std::nullopt);
    return object;
  }

  std::optional<VersionedObject> stale_chain;
};

class Simulation {
 public:
  Simulation(const Contents& contents, std::uint64_t seed) : contents_(contents), random_(seed) {
    if (seed % 8 == 0) writer_.key = contents.key;
    for (Actor& actor : actors_) {
      actor.link = std::make_shared<Link>(&store_);
      actor.link->before = [this, &actor](std::string_view, const std::string&) { before_call(actor); };
      actor.link->after_write = [this, &actor](std::string_view request, const std::string&) {
        after_write(actor, request == "swap");
      };
    }
  }

  std::string run() {
    for (int turn = 0; turn < 16; ++turn) act();
    faulty_ = false;
    publish(actors_[0], {next_step(), 0, false});
    for (const std::size_t follower : {2, 3}) {
      follow(follower);
      EXPECT_EQ(read_tree(directory_of_follower(follower)), contents_.trees[0]);
    }
    for (const std::size_t engine : {5, 6, 7}) {
      serve(engine);
      EXPECT_EQ(actors_[engine].weights, contents_.weights[0]);
    }
    EXPECT_TRUE(verify(store_, {.deep = true}, runtime_).damage.empty());
    check_kept_steps();
    return trace_;
  }

 private:
  struct Intent {
    std::uint64_t step = 0;
    std::size_t content = 0;
    bool rewind = false;
  };
  struct Committed {
    Intent intent;
    Digest manifest;
    bool live = true;
  };
  struct Actor {
    std::shared_ptr<Link> link;
    std::unique_ptr<StepPublisher> publisher;
    std::unique_ptr<Puller> puller;
    std::unique_ptr<Follower> follower;
    std::unique_ptr<Mirror> mirror;
    Weights weights;
    std::optional<Intent> intent;
    std::size_t held_serial = 0;
    bool busy = false;
    bool dead = false;
  };
  static constexpr std::uint64_t kKeptSteps = 3;
  static constexpr std::size_t kAsStored = SIZE_MAX;  // the content of a rewind that brings none

  bool one_in(std::uint64_t n) { return faulty_ && random_() % n == 0; }
  std::uint64_t next_step() const { return model_.empty() ? 1 : model_.back().intent.step + 1; }
  fs::path directory_of_follower(std::size_t index) const { return folder_ / std::to_string(index); }

  void before_call(Actor& actor) {
    // Actors stand for processes, so one must not run on a thread that holds another's locks.
    if (one_in(12)) std::async(std::launch::async, [this] { act(); }).get();
    actor.dead = actor.dead || one_in(60);
    if (actor.dead || one_in(40)) throw Error(ErrorClass::unavailable, "simulated", "some-key");
  }

  void after_write(Actor& actor, bool is_commit) {
    if (is_commit) observe_commit(actor);
    if (one_in(is_commit ? 5 : 40)) throw Error(ErrorClass::unavailable, "simulated lost reply", "some-key");
  }

  // The only change to the list of steps that a commit may make is the one that its author set out to make.
  void observe_commit(const Actor& actor) {
    const ChainView view = ChainView::load(store_, std::nullopt);
    chains_.push_back(view.object());
    trace_ += fmt::format("commit {}\n", view.hash().hex());
    if (view.head().serial == model_.size()) return;
    ASSERT_EQ(view.head().serial, model_.size() + 1);
    ASSERT_TRUE(actor.intent && Step{actor.intent->step} == view.head().step);
    EXPECT_TRUE(actor.intent->rewind || actor.intent->step >= next_step());
    Intent intent = *actor.intent;
    for (const Committed& older : model_) {
      if (actor.intent->content == kAsStored && older.live && older.intent.step == intent.step)
        intent.content = older.intent.content;
    }
    ASSERT_NE(intent.content, kAsStored);
    for (Committed& older : model_) older.live = older.live && older.intent.step < actor.intent->step;
    model_.push_back({intent, view.head().manifest.sha256});
  }

  void act() {
    const std::size_t index = std::array{0, 0, 0, 1, 1, 2, 3, 4, 4, 5, 6, 7}[random_() % 12];
    Actor& actor = actors_[index];
    // A rank of a mirror would wait for its turn, while the other waits for it.
    if (actor.busy || (index > 5 && (actors_[6].busy || actors_[7].busy))) return;
    actor.busy = true;
    try {
      if (index < 2) {
        const bool back = next_step() > 2 && one_in(5);
        publish(actor, {back ? next_step() - 2 : next_step() + random_() % 2,
                        random_() % contents_.trees.size(), back && !one_in(3)});
      } else if (index < 4) {
        follow(index);
      } else if (index == 4) {
        maintain(actor);
      } else {
        serve(index);
      }
      trace_ += fmt::format("actor {} is done\n", index);
    } catch (const Error& error) {
      trace_ += fmt::format("actor {}: {}\n", index, name_of(error.error_class()));
      EXPECT_THAT(error.error_class(),
                  testing::AnyOf(ErrorClass::unavailable, ErrorClass::conflict, ErrorClass::not_found,
                                 index == 4 ? ErrorClass::pruned : ErrorClass::conflict,
                                 index > 5 ? ErrorClass::busy : ErrorClass::conflict))
          << error.what();
    }
    if (actor.puller) check_follower(index);
    if (index > 4) check_engine(actor);
    if (actor.dead) {
      actor.follower.reset();
      actor.mirror.reset();
      actor.weights.clear();
      actor.publisher.reset();
      actor.puller.reset();
    }
    actor.busy = actor.dead = false;
  }

  void publish(Actor& actor, const Intent& intent) {
    if (!actor.publisher)
      actor.publisher = std::make_unique<StepPublisher>(
          actor.link, PublisherOptions{.writer = writer_, .anchor_every = 3}, runtime_);
    actor.intent = intent;
    const StepOptions options{.step = Step{intent.step}, .rewind = intent.rewind};
    const Published published =
        &actor == &actors_[1] ? publish_from_ranks(actor, intent.content, options)
                              : actor.publisher->publish(*contents_.checkpoints[intent.content], options, {});
    const auto committed = std::ranges::find(model_, published.manifest, &Committed::manifest);
    ASSERT_TRUE(committed != model_.end()) << "success without a commit";
    EXPECT_EQ(committed->intent.step, intent.step);
    EXPECT_EQ(committed->intent.content, intent.content);
  }

  // Each of two ranks holds one tensor, and either may be lost.
  Published publish_from_ranks(Actor& actor, std::size_t content, const StepOptions& options) {
    RankShare leader(*actor.link, true, {}, runtime_);
    RankShare other(*actor.link, false, {}, runtime_);
    const TensorViews views = views_of(contents_.weights[content]);
    leader.capture(views, {{"frozen", {{0, 600}}}}, {contents_.path_of(content)});
    other.capture(views, {{"w", {{0, 400}}}}, {contents_.path_of(content)});
    trace_ += "ranks\n";
    return lead_ranks(*actor.publisher, leader.layout(), options, [&](const Bytes& order) {
      std::vector<std::optional<Bytes>> replies{leader.serve(order), other.serve(order)};
      if (one_in(20)) replies.back().reset();
      return replies;
    });
  }

  void maintain(Actor& actor) {
    if (one_in(4)) {
      if (!compact(*actor.link, {writer_}, runtime_).empty()) trace_ += "compacted\n";
    } else if (next_step() > 2 && one_in(3)) {
      actor.intent = {next_step() - 2, kAsStored, true};
      const Rewound rewound = rewind(*actor.link, Step{actor.intent->step}, writer_, runtime_);
      EXPECT_EQ(find_commit(rewound.manifest).intent.step, actor.intent->step);
      trace_ += "rewound\n";
    } else {
      const Sweep sweep = one_in(2) ? Sweep::all_orphans : Sweep::none;
      prune(*actor.link, {.writer = writer_, .retention = Retention{kKeptSteps}, .sweep = sweep}, runtime_);
    }
  }

  const Committed& find_commit(const Digest& manifest) const {
    return model_.at(std::ranges::find(model_, manifest, &Committed::manifest) - model_.begin());
  }

  // An engine with its own tensors: actor 5 has a Follower, and 6 and 7 share a mirror.
  void serve(std::size_t index) {
    Actor& actor = actors_[index];
    if (actor.weights.empty()) actor.weights = {{"frozen", Bytes(600)}, {"w", Bytes(400)}};
    if (index == 5 && !actor.follower)
      actor.follower = std::make_unique<Follower>(actor.link, FollowerOptions{}, runtime_);
    if (index > 5 && !actor.mirror)
      actor.mirror = std::make_unique<Mirror>(actor.link, folder_ / "mirror", PullerOptions{}, runtime_);
    const TensorViews views = views_of(actor.weights);
    const std::unique_ptr<FollowerUpdate> update =
        actor.mirror ? actor.mirror->prepare() : actor.follower->prepare(views);
    if (!update || one_in(8)) return;
    Weights patched = actor.weights;
    for (std::size_t tensor = 0; tensor < update->tensor_count(); ++tensor) {
      const std::optional<TensorPatch> patch = update->patch(tensor);
      if (patch && patch->indices.empty()) patched.at(patch->name) = patch->values;
      for (std::size_t i = 0; patch && i < patch->indices.size(); ++i)
        std::copy_n(&patch->values[2 * i], 2, &patched.at(patch->name)[2 * patch->indices[i]]);
    }
    update->commit();
    if (actor.mirror) actor.weights = patched;
    EXPECT_EQ(actor.weights, patched);
    trace_ += actor.mirror ? "mirrored\n" : "followed\n";
  }

  void check_engine(const Actor& actor) const {
    const std::optional<StepInfo> held = actor.mirror ? actor.mirror->held() : actor.follower->held();
    if (!held) return;
    EXPECT_EQ(actor.weights, contents_.weights[find_commit(held->manifest).intent.content]);
  }

  void follow(std::size_t index) {
    Actor& actor = actors_[index];
    if (!actor.puller)
      actor.puller = std::make_unique<Puller>(actor.link, directory_of_follower(index),
                                              PullerOptions{.wait_on_older = true}, runtime_);
    const bool stale = !chains_.empty() && one_in(6);
    actor.link->stale_chain = stale ? std::optional(chains_[random_() % chains_.size()]) : std::nullopt;
    const std::size_t head_at_start = model_.size();
    std::optional<PreparedUpdate> update = actor.puller->prepare();
    if (update && one_in(8)) return;
    if (update) update->commit();
    check_follower(index);
    EXPECT_TRUE(stale || actor.held_serial >= head_at_start);
  }

  // Whatever happened, the directory is exactly one committed step, and never an earlier one than before.
  void check_follower(std::size_t index) {
    Actor& actor = actors_[index];
    const std::optional<PulledStep> held = actor.puller->held();
    if (!held) {
      EXPECT_EQ(actor.held_serial, 0);
      return;
    }
    const auto committed = std::ranges::find(model_, held->manifest, &Committed::manifest);
    ASSERT_TRUE(committed != model_.end());
    EXPECT_EQ(read_tree(directory_of_follower(index)), contents_.trees[committed->intent.content]);
    const std::size_t serial = committed - model_.begin() + 1;
    EXPECT_GE(serial, std::exchange(actor.held_serial, serial));
  }

  void check_kept_steps() {
    const ChainView view = ChainView::load(store_, std::nullopt);
    for (std::size_t serial = 1; serial <= model_.size(); ++serial) {
      const Committed& committed = model_[serial - 1];
      const std::optional<StepRecord> record = view.find_serial(serial);
      if (!record) {
        EXPECT_TRUE(view.chain().pruned) << "serial " << serial << " was lost";
        continue;
      }
      EXPECT_EQ(record->abandoned, !committed.live);
      const fs::path out = folder_ / fmt::format("restored{}", serial);
      restore(store_, out, {.step = {.manifest = committed.manifest}}, runtime_);
      EXPECT_EQ(read_tree(out), contents_.trees[committed.intent.content]);
    }
  }

  const Contents& contents_;
  std::mt19937_64 random_;
  std::int64_t clock_ = 0;  // keeps two publishes of one step from having one manifest
  Runtime runtime_{
      .threads = 1,
      .random = [this](MutableByteView out) { std::ranges::generate(out, [&] { return random_(); }); },
      .sleep = [](auto) {},
      .unix_time = [this] { return ++clock_; }};
  WriterOptions writer_;
  // In memory if possible: the followers sync thousands of files, and crashes have tests of their own.
  TempDir folder_{fs::is_directory("/dev/shm") ? "/dev/shm" : fs::temp_directory_path()};
  HookedStore store_;
  std::array<Actor, 8> actors_;  // two writers, two pullers, a maintainer and three engines
  std::vector<Committed> model_;
  std::vector<VersionedObject> chains_;
  bool faulty_ = true;
  std::string trace_;
};

TEST(Simulation, ThousandSeeds) {
  const Contents contents;
  if (const char* seed = std::getenv("PULSEPACK_SIMULATION_SEED")) {
    fmt::print("{}", Simulation(contents, std::stoull(seed)).run());
    return;
  }
  std::string traces;
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(fmt::format("replay with PULSEPACK_SIMULATION_SEED={}", seed));
    EXPECT_NO_THROW(traces += Simulation(contents, seed).run());
    ASSERT_FALSE(HasFailure());
  }
  for (const char* event :
       {"conflict", "unavailable", "ranks", "compacted", "rewound", "followed", "mirrored"})
    EXPECT_NE(traces.find(event), std::string::npos) << event;
}

TEST(Simulation, SeedFixesTheHistory) {
  const Contents contents;
  for (std::uint64_t seed = 0; seed < 10; ++seed)
    EXPECT_EQ(Simulation(contents, seed).run(), Simulation(contents, seed).run());
  EXPECT_NE(Simulation(contents, 1).run(), Simulation(contents, 2).run());
}

}  // namespace
}  // namespace pulsepack::test

// Writers, followers of each kind and a maintainer on one store, with faults, against a model. One actor runs
// at a time: it is interrupted by running another inside one of its store calls, so a seed fixes the whole
// history. PULSEPACK_SIMULATION_SEED=N replays one seed and prints its trace.
#include <future>
#include <random>

#include "publish/rank_share.h"
#include "pulsepack/compact.h"
#include "pulsepack/mirror.h"
#include "pulsepack/prune.h"
#include "pulsepack/pull.h"
#include "pulsepack/repair.h"
#include "pulsepack/restore.h"
#include "pulsepack/rewind.h"
#include "pulsepack/tags.h"
#include "pulsepack/verify.h"
#include "seeds.h"
#include "support/hooked_store.h"

namespace pulsepack::test {
namespace {

TensorViews views_of(const Weights& weights) {
  TensorViews views;
  for (const auto& [name, bytes] : weights)
    views.push_back({name, "BF16", {bytes.size() / 2}, bytes.data(), bytes.size(), true});
  return views;
}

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
    if (seed % 3 == 0) digest_ = DigestScheme::xxh3;
    for (Actor& actor : actors_) {
      actor.link = std::make_shared<Link>(&store_);
      actor.link->before = [this, &actor](std::string_view, const std::string&) { before_call(actor); };
      actor.link->after_write = [this, &actor](std::string_view request, const std::string&) {
        after_write(actor, request == "swap");
      };
    }
  }

  std::string run() {
    for (int turn = 0; turn < 16; ++turn) {
      act();
      if (model_.size() < 2 || !one_in(8)) continue;
      HookedStore copy;
      copy.set_contents(store_.contents());
      recover(copy);
    }
    faulty_ = false;
    publish(actors_[0], {next_step(), 0});
    check_kept_steps();
    EXPECT_TRUE(verify(store_, {.deep = true}, runtime_).damage.empty());
    if (model_.size() > 1 && random_() % 4 == 0) {
      const std::uint64_t head = number_of(recover(store_).head().step);
      is_recovered_ = true;
      publish(actors_[0], {std::max(next_step(), head + 1), 0});
    }
    for (const std::size_t follower : {2, 3}) {
      follow(follower);
      EXPECT_EQ(read_tree(directory_of_follower(follower)), contents_.trees[0]);
    }
    for (const std::size_t engine : {5, 6, 7}) {
      serve(engine);
      EXPECT_EQ(actors_[engine].weights, contents_.weights[0]);
    }
    return trace_;
  }

 private:
  enum class Aim { publish, rewind, insert, replace, tag, untag, prune, compact };
  struct Intent {
    std::uint64_t step = 0;
    std::size_t content = 0;
    Aim aim = Aim::publish;
    std::optional<Digest> subject;  // what is tagged, or gone back to
    std::string name;
  };
  struct Committed {
    std::uint64_t step = 0;
    Digest manifest;
    bool live = true;
    bool operator==(const Committed&) const = default;
  };
  using Tags = std::map<std::string, Digest>;
  struct Actor {
    std::shared_ptr<Link> link;
    std::unique_ptr<StepPublisher> publisher;
    std::unique_ptr<Puller> puller;
    std::unique_ptr<Follower> follower;
    std::unique_ptr<Mirror> mirror;
    Weights weights;
    std::optional<Intent> intent;
    std::size_t held_head = 0;  // counts `heads_` from 1
    bool busy = false;
    bool dead = false;
  };
  static constexpr std::uint64_t kKeptSteps = 3;

  bool one_in(std::uint64_t n) { return faulty_ && random_() % n == 0; }
  std::uint64_t next_step() const { return model_.empty() ? 1 : model_.back().step + 1; }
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

  static std::vector<Committed> steps_in(const ChainView& view) {
    std::vector<Committed> steps;
    for (const StepRecord& record : view.all_records())
      steps.push_back({number_of(record.step), record.manifest.sha256, !record.abandoned});
    return steps;
  }

  static Tags tags_in(const ChainView& view) {
    Tags tags;
    for (const auto& [name, serial] : view.chain().tags)
      tags[name] = view.find_serial(serial).value().manifest.sha256;
    return tags;
  }

  // The only change to the steps and tags that a commit may make is the one that its author set out to make.
  void observe_commit(const Actor& actor) {
    const ChainView view = ChainView::load(Repository(store_), std::nullopt);
    chains_.push_back(view.object());
    trace_ += fmt::format("commit {}\n", view.hash().hex());
    const Intent& intent = actor.intent.value();
    const std::vector<Committed> steps = steps_in(view);
    for (const Committed& step : steps) {
      if (content_of_.contains(step.manifest) || (is_recovered_ && &step != &steps.back())) continue;
      add_to_model(intent, step.manifest);
    }
    if (heads_.empty() || heads_.back() != model_.back().manifest) heads_.push_back(model_.back().manifest);
    if (intent.aim == Aim::tag) tags_[intent.name] = intent.subject.value();
    if (intent.aim == Aim::untag) tags_.erase(intent.name);
    if (intent.aim == Aim::prune) drop_from_model(steps);
    if (is_recovered_) return;
    EXPECT_TRUE(steps == model_);
    EXPECT_EQ(tags_in(view), tags_);
  }

  void move_tags(const Digest& from, const Digest& to) {
    for (auto& [name, manifest] : tags_) {
      if (manifest == from) manifest = to;
    }
  }

  void add_to_model(const Intent& intent, const Digest& manifest) {
    content_of_[manifest] = intent.content;
    const Committed added{intent.step, manifest};
    if (intent.aim == Aim::rewind) return rewind_model(added, intent.subject);
    const auto is_not_below = [&](const Committed& old) { return old.live && old.step >= intent.step; };
    if (const auto next = std::ranges::find_if(model_, is_not_below); next != model_.end()) {
      const bool is_taken = next->step == intent.step;
      ASSERT_TRUE(intent.aim == Aim::replace || (intent.aim == Aim::insert && !is_taken));
      trace_ += is_taken ? "replaced\n" : "inserted\n";
      next->live = !is_taken;
      if (is_taken) move_tags(next->manifest, manifest);
    }
    model_.insert(std::ranges::find_if(model_, is_not_below), added);
  }

  // Going back to an abandoned step revives those that led up to it. Tags stay with the bytes of their step.
  void rewind_model(const Committed& added, const std::optional<Digest>& subject) {
    const std::vector<Committed> before = model_;
    const bool revives = subject && !find_commit(*subject).live;
    if (revives) trace_ += "revived\n";
    bool is_before_subject = false;
    std::uint64_t next = added.step;
    for (auto old = model_.rbegin(); old != model_.rend(); ++old) {
      const bool stays = old->step < next && (revives ? is_before_subject : old->live);
      if (std::exchange(old->live, stays) && stays) break;
      if (stays) next = old->step;
      is_before_subject = is_before_subject || old->manifest == subject;
    }
    model_.push_back(added);
    if (subject) move_tags(*subject, added.manifest);
    for (const Committed& old : before) {
      for (const Committed& now : model_) {
        if (old.live && now.live && old.step == now.step &&
            content_of_.at(old.manifest) == content_of_.at(now.manifest))
          move_tags(old.manifest, now.manifest);
      }
    }
  }

  void drop_from_model(const std::vector<Committed>& kept) {
    std::uint64_t newer = 0;
    for (std::size_t i = model_.size(); i-- > 0;) {
      const bool is_recent = model_[i].live && newer++ < kKeptSteps;
      if (!is_recent && std::ranges::count(kept, model_[i]) == 0)
        model_.erase(model_.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }

  // A recovered chain is the lost one, unless it says that it had to guess. Then it keeps every step. Either
  // way, an upload that was never committed may follow the head.
  ChainView recover(HookedStore& store) {
    const Chain lost = ChainView::load(Repository(store), std::nullopt).chain();
    store.remove(kChainKey);
    recover_chain(store, {writer_}, runtime_);
    ChainView view = ChainView::load(Repository(store), std::nullopt);
    std::vector<Committed> steps = steps_in(view);
    if (view.chain().tags.contains(std::string(kHoldTag))) {
      trace_ += "recovered with a hold\n";
      for (const Committed& step : model_)
        EXPECT_TRUE(view.chain().is_tagged(view.select({.manifest = step.manifest}).serial));
      return view;
    }
    trace_ += "recovered exactly\n";
    if (!content_of_.contains(steps.back().manifest)) steps.pop_back();
    EXPECT_TRUE(steps == model_);
    EXPECT_EQ(tags_in(view), tags_);
    EXPECT_EQ(view.chain().pruned, lost.pruned);
    return view;
  }

  void act() {
    const std::size_t index = std::array{0, 0, 0, 0, 1, 1, 2, 3, 4, 4, 4, 5, 6, 7}[random_() % 14];
    Actor& actor = actors_[index];
    // A rank of a mirror would wait for its turn, while the other waits for it.
    if (actor.busy || (index > 5 && (actors_[6].busy || actors_[7].busy))) return;
    actor.busy = true;
    try {
      if (index < 2) {
        const bool back = next_step() > 3 && one_in(3);
        const Aim aim =
            std::array{Aim::publish, Aim::rewind, Aim::insert, Aim::replace}[back ? random_() % 4 : 0];
        const std::uint64_t step = back ? next_step() - 1 - random_() % 3 : next_step() + random_() % 2;
        publish(actor, {step, random_() % contents_.trees.size(),
                        index == 1 && aim == Aim::replace ? Aim::insert : aim});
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
          actor.link, PublisherOptions{.writer = writer_, .anchor_every = 3, .digest = digest_}, runtime_);
    actor.intent = intent;
    const StepOptions options{
        .step = Step{intent.step}, .rewind = intent.aim == Aim::rewind, .insert = intent.aim == Aim::insert};
    const Published published =
        &actor == &actors_[1] ? publish_from_ranks(actor, intent.content, options)
                              : actor.publisher->publish(*contents_.checkpoints[intent.content], options, {},
                                                         {.replaces = intent.aim == Aim::replace});
    ASSERT_TRUE(content_of_.contains(published.manifest)) << "success without a commit";
    EXPECT_EQ(published.step, Step{intent.step});
    EXPECT_EQ(content_of_.at(published.manifest), intent.content);
  }

  // Each of two ranks holds one tensor, and either may be lost.
  Published publish_from_ranks(Actor& actor, std::size_t content, const StepOptions& options) {
    RankShare leader(Repository(*actor.link), true, {}, runtime_);
    RankShare other(Repository(*actor.link), false, {}, runtime_);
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
    const Committed some = model_.empty() ? Committed{} : model_[random_() % model_.size()];
    const std::string name = one_in(2) ? "best" : "paper";
    if (one_in(5)) {
      actor.intent = {.aim = Aim::compact};
      if (!compact(*actor.link, {writer_}, runtime_).empty()) trace_ += "compacted\n";
    } else if (!model_.empty() && one_in(3)) {
      actor.intent = {some.step, content_of_.at(some.manifest), Aim::rewind, some.manifest};
      const Rewound rewound = rewind(*actor.link, StepSelector{.manifest = some.manifest}, writer_, runtime_);
      EXPECT_EQ(content_of_.at(rewound.manifest), content_of_.at(some.manifest));
      trace_ += "rewound\n";
    } else if (tags_.contains(name) && one_in(4)) {
      actor.intent = {.aim = Aim::untag, .name = name};
      delete_tag(*actor.link, name, writer_, runtime_);
    } else if (one_in(2)) {
      actor.intent = {.aim = Aim::tag, .subject = some.manifest, .name = name};
      set_tag(*actor.link, name, {.manifest = some.manifest}, writer_, runtime_);
      trace_ += "tagged\n";
    } else {
      actor.intent = {.aim = Aim::prune};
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
    EXPECT_EQ(actor.weights, contents_.weights[content_of_.at(held->manifest)]);
  }

  void follow(std::size_t index) {
    Actor& actor = actors_[index];
    if (!actor.puller)
      actor.puller = std::make_unique<Puller>(actor.link, directory_of_follower(index),
                                              PullerOptions{.wait_on_older = true}, runtime_);
    const bool stale = !chains_.empty() && one_in(6);
    actor.link->stale_chain = stale ? std::optional(chains_[random_() % chains_.size()]) : std::nullopt;
    const std::size_t head_at_start = heads_.size();
    std::optional<PreparedUpdate> update = actor.puller->prepare();
    if (update && one_in(8)) return;
    if (update) update->commit();
    check_follower(index);
    EXPECT_TRUE(stale || actor.held_head >= head_at_start);
  }

  // Whatever happened, the directory is exactly one committed step, and never an earlier one than before.
  void check_follower(std::size_t index) {
    Actor& actor = actors_[index];
    const std::optional<PulledStep> held = actor.puller->held();
    if (!held) {
      EXPECT_EQ(actor.held_head, 0);
      return;
    }
    const auto head = std::ranges::find(heads_, held->manifest);
    ASSERT_TRUE(head != heads_.end());
    EXPECT_EQ(read_tree(directory_of_follower(index)), contents_.trees[content_of_.at(*head)]);
    const std::size_t count = head - heads_.begin() + 1;
    EXPECT_GE(count, std::exchange(actor.held_head, count));
  }

  void check_kept_steps() {
    for (const Committed& committed : model_) {
      const fs::path out = folder_ / committed.manifest.hex();
      restore(store_, out, {.step = {.manifest = committed.manifest}}, runtime_);
      EXPECT_EQ(read_tree(out), contents_.trees[content_of_.at(committed.manifest)]);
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
  DigestScheme digest_ = DigestScheme::sha256;
  TempDir folder_{quick_disk()};
  HookedStore store_;
  std::array<Actor, 8> actors_;   // two writers, two pullers, a maintainer and three engines
  std::vector<Committed> model_;  // the steps that the store should keep, in order
  Tags tags_;
  std::map<Digest, std::size_t> content_of_;  // every step that was ever committed
  std::vector<Digest> heads_;
  bool is_recovered_ = false;  // the chain may then have more steps than the model
  std::vector<VersionedObject> chains_;
  bool faulty_ = true;
  std::string trace_;
};

TEST(Simulation, ThousandSeeds) {
  run_seeds<Simulation>(
      1000, {"conflict", "unavailable", "ranks", "compacted", "rewound", "revived", "inserted", "replaced",
             "tagged", "recovered exactly", "recovered with a hold", "followed", "mirrored"});
}

TEST(Simulation, SeedFixesTheHistory) {
  const Contents contents;
  for (std::uint64_t seed = 0; seed < 10; ++seed)
    EXPECT_EQ(Simulation(contents, seed).run(), Simulation(contents, seed).run());
  EXPECT_NE(Simulation(contents, 1).run(), Simulation(contents, 2).run());
}

}  // namespace
}  // namespace pulsepack::test

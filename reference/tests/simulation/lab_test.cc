// Runs that fork, prune, detach and copy each other, with faults. As in simulation_test.cc, one actor runs at
// a time, and is interrupted by running another. PULSEPACK_SIMULATION_SEED=N replays one seed.
#include <future>
#include <mutex>
#include <random>

#include "publish/step_publisher.h"
#include "pulsepack/compact.h"
#include "pulsepack/copy.h"
#include "pulsepack/detach.h"
#include "pulsepack/prune.h"
#include "pulsepack/restore.h"
#include "pulsepack/rewind.h"
#include "pulsepack/tags.h"
#include "pulsepack/verify.h"
#include "seeds.h"
#include "support/hooked_store.h"

namespace pulsepack::test {
namespace {

// Its hooks also see the requests to an origin that it follows.
struct LabLink : HookedStore {
  using HookedStore::HookedStore;

  std::shared_ptr<Store> open_relative(const std::string& path) const override {
    const auto link = std::make_shared<LabLink>(behind().open_relative(path));
    link->before = before;
    link->after_write = after_write;
    return link;
  }
};

class Lab {
 public:
  Lab(const Contents& contents, std::uint64_t seed) : contents_(contents), random_(seed) {
    if (seed % 8 == 0) writer_.key = contents.key;
  }

  std::string run() {
    for (int step = 0; step < 3; ++step) publish(0, {}, *std::make_unique<Actor>(*this));
    faulty_ = true;
    for (int turn = 0; turn < 14; ++turn) {
      act();
      check_runs();
    }
    faulty_ = false;
    for (MemoryStore& mirror : mirrors_) {
      if (Repository(mirror).has_chain()) check_steps(mirror);
    }
    // Each parent then drops all that it no longer has to keep.
    for (const std::size_t run : existing_runs()) {
      const Detached detached = detach(*store_of(run), {writer_});
      EXPECT_FALSE(chain_of(run).origin);
      if (detached.origin) expect_no_tag(detached.origin->pin);
      for (const std::size_t other : existing_runs()) prune(*store_of(other), {writer_, {}, Retention{1}});
      check_runs();
    }
    return trace_;
  }

 private:
  static constexpr std::size_t kRuns = 4;

  // Stands for one process.
  struct Actor {
    explicit Actor(Lab& owner) : lab(owner) {}
    Actor(const Actor&) = delete;

    std::shared_ptr<Store> open(std::size_t run) {
      const auto link = std::make_shared<LabLink>(lab.store_of(run));
      link->before = [this](std::string_view, const std::string&) {
        const std::scoped_lock lock(mutex);
        lab.interrupt();
        is_dead = is_dead || lab.one_in(120);
        if (is_dead || lab.one_in(120)) throw Error(ErrorClass::unavailable, "simulated", "some-key");
      };
      link->after_write = [this](std::string_view request, const std::string&) {
        const std::scoped_lock lock(mutex);
        if (lab.one_in(request == "swap" ? 8 : 120))
          throw Error(ErrorClass::unavailable, "simulated lost reply", "some-key");
      };
      return link;
    }

    Lab& lab;
    // It reads a fork and its origin on two threads, whose order no seed fixes.
    std::mutex mutex;
    bool is_dead = false;
    // A new fork opens its parent by name, past any link. It draws random bytes within the commit of its pin.
    Runtime runtime{.threads = 1,
                    .random =
                        [this](MutableByteView out) {
                          const std::scoped_lock lock(mutex);
                          lab.interrupt();
                          std::ranges::generate(out, [&] { return lab.random_(); });
                        },
                    .sleep = [](auto) {},
                    .unix_time =
                        [this] {
                          const std::scoped_lock lock(mutex);
                          return ++lab.clock_;
                        }};
  };

  bool one_in(std::uint64_t n) { return faulty_ && random_() % n == 0; }
  fs::path path_of(std::size_t run) const { return folder_ / "lab" / std::to_string(run); }
  std::shared_ptr<Store> store_of(std::size_t run) const { return open_store(path_of(run), {}, calm_); }
  Chain chain_of(std::size_t run) const {
    return ChainView::load(Repository(store_of(run)), std::nullopt).chain();
  }

  std::vector<std::size_t> existing_runs() const {
    std::vector<std::size_t> runs;
    for (std::size_t run = 0; run < kRuns; ++run) {
      if (fs::exists(path_of(run) / kChainKey)) runs.push_back(run);
    }
    return runs;
  }

  void interrupt() {
    // Actors stand for processes, so one must not run on a thread that holds another's locks.
    if (depth_ < 3 && one_in(25)) std::async(std::launch::async, [this] { act(); }).get();
  }

  // A step has one version of the weights in all runs, so that any reader can check what it gets.
  const Tree& tree_of(Step step) const { return contents_.trees[number_of(step) % contents_.trees.size()]; }

  void publish(std::size_t run, std::optional<OriginOptions> origin, Actor& actor) {
    const std::uint64_t step = ++last_step_;
    const PublisherOptions options{.writer = writer_,
                                   .digest = run % 2 == 0 ? DigestScheme::sha256 : DigestScheme::xxh3,
                                   .origin = std::move(origin)};
    const Published published =
        StepPublisher(actor.open(run), options, actor.runtime)
            .publish(*contents_.checkpoints[step % contents_.trees.size()], {.step = Step{step}}, {}, {});
    if (published.borrowed_size != 0) trace_ += "forked\n";
  }

  void act() {
    const std::vector<std::size_t> runs = existing_runs();
    const std::size_t run = random_() % kRuns;
    const std::size_t other = runs[random_() % runs.size()];
    Actor actor(*this);
    ++depth_;
    try {
      if (std::ranges::count(runs, run) != 0) {
        work_on(run, actor);
      } else {
        publish(run, OriginOptions{path_of(other), StepSelector{some_step(other)}}, actor);
      }
    } catch (const Error& error) {
      trace_ += fmt::format("run {}: {}\n", run, name_of(error.error_class()));
      // `usage`: two writers began one run, from two origins.
      const bool lost_race = error.error_class() == ErrorClass::usage && std::ranges::count(runs, run) == 0;
      EXPECT_THAT(error.error_class(),
                  testing::AnyOf(ErrorClass::unavailable, ErrorClass::conflict, ErrorClass::not_found,
                                 ErrorClass::pruned, lost_race ? ErrorClass::usage : ErrorClass::conflict))
          << error.what();
    }
    --depth_;
  }

  Step some_step(std::size_t run) {
    std::vector<StepRecord> records = ChainView::load(Repository(store_of(run)), std::nullopt).all_records();
    std::erase_if(records, [](const StepRecord& record) { return record.abandoned; });
    return records[random_() % records.size()].step;
  }

  void work_on(std::size_t run, Actor& actor) {
    const std::shared_ptr<Store> store = actor.open(run);
    const std::uint64_t draw = random_() % 16;
    const bool is_fork = chain_of(run).origin.has_value();
    const auto note = [&](std::string_view done) {
      trace_ += fmt::format("{} {} {}\n", done, is_fork ? "fork" : "run", run);
    };
    if (draw < 4) {
      publish(run, {}, actor);
      note("published");
    } else if (draw < 8) {
      const Sweep sweep = one_in(2) ? Sweep::all_orphans : Sweep::none;
      prune(*store, {.writer = writer_, .retention = Retention{1}, .sweep = sweep}, actor.runtime);
      note("pruned");
    } else if (draw < 10) {
      detach(*store, {writer_}, actor.runtime);
      note("detached");
    } else if (draw < 11) {
      rewind(*store, StepSelector{some_step(run)}, writer_, actor.runtime);
      note("rewound");
    } else if (draw < 12) {
      compact(*store, {writer_}, actor.runtime);
    } else if (draw < 14) {
      copy_store(*store, mirrors_[run], {.delete_dropped = one_in(2)}, actor.runtime);
      note("copied");
    } else {
      const TempDir out(folder_.path());
      const Step step = restore(*store, out / "step", {}, actor.runtime).step;
      EXPECT_EQ(read_tree(out / "step"), tree_of(step));
      note("restored");
    }
  }

  void check_steps(Store& store) const {
    for (const StepRecord& record : ChainView::load(Repository(store), std::nullopt).all_records()) {
      restore(store, folder_ / "checked", {.step = {.manifest = record.manifest.sha256}}, calm_);
      EXPECT_EQ(read_tree(folder_ / "checked"), tree_of(record.step));
      fs::remove_all(folder_ / "checked");
    }
    EXPECT_TRUE(verify(store, {}, calm_).damage.empty());
  }

  // Whatever was under way, each run that exists gives all its steps.
  void check_runs() const {
    for (const std::size_t run : existing_runs()) check_steps(*store_of(run));
  }

  void expect_no_tag(const std::string& name) const {
    for (const std::size_t run : existing_runs()) EXPECT_FALSE(chain_of(run).tags.contains(name)) << name;
  }

  const Contents& contents_;
  std::mt19937_64 random_;
  const Runtime calm_{.threads = 1};
  WriterOptions writer_;
  TempDir folder_{quick_disk()};
  std::array<MemoryStore, kRuns> mirrors_;  // no path leads from these to an origin
  std::int64_t clock_ = 0;
  std::uint64_t last_step_ = 0;
  int depth_ = 0;
  bool faulty_ = false;
  std::string trace_;
};

TEST(Simulation, NothingBreaksAFork) {
  run_seeds<Lab>(100, {"conflict", "unavailable", "forked", "published fork", "pruned fork", "pruned run",
                       "detached fork", "rewound fork", "copied fork", "restored fork"});
}

}  // namespace
}  // namespace pulsepack::test

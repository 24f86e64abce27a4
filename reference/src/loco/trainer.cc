#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "format/limits.h"
#include "loco/entries.h"
#include "loco/open_round.h"
#include "loco/state_directory.h"

namespace pulsepack::loco {
namespace {

TrainerOptions checked(TrainerOptions options) {
  check_options({.rank = options.rank});
  check_settings(options.outer);
  if (options.quorum == 0 || std::max(options.quorum, options.trainers) > limits::kTrainers) {
    fail(ErrorClass::usage, "the quorum must be at least 1, and it and the trainers at most {}",
         limits::kTrainers);
  }
  if (!options.trust.empty() && !options.key) {
    fail(ErrorClass::usage, "a trainer that trusts keys needs a key of its own");
  }
  if (options.key) options.trust.push_back(options.key->public_key());
  return options;
}

[[noreturn]] void fail_repeated_rank(std::uint64_t round, std::uint32_t rank) {
  const std::string key = contribution_key(round, rank);
  throw Error(
      ErrorClass::conflict,
      fmt::format("{}: another trainer has contributed as rank {}; give each its own rank", key, rank), key);
}

}  // namespace

class Trainer::State {
 public:
  State(std::shared_ptr<Store> store, const Tensors& theta, const Tensors& momentum, const Tensors& error,
        TrainerOptions options, Runtime runtime)
      : options_(checked(std::move(options))),
        runtime_(std::move(runtime)),
        pool_(thread_count(runtime_)),
        shared_(theta, momentum),
        error_("the error buffer", error, shared_.theta),
        rounds_(Repository(std::move(store), runtime_), options_.trust),
        sealed_(rounds_, shared_, pool_, runtime_) {
    Arrays::check_apart({&shared_.theta, &shared_.momentum, &error_}, {});
    if (!rounds_.repository().honours_preconditions()) {
      fail(ErrorClass::unsupported,
           "{} ignores create-only writes, or is on a file system without flock, so two trainers could seal "
           "one round; use another store",
           rounds_.repository().location());
    }
    if (!options_.state_dir.empty()) {
      pending_ = directory_.emplace(options_.state_dir, pool_, runtime_).load(sealed_, error_, options_.rank);
    }
    if (pending_) {
      stage_ = Stage::saved;
      settle();
    } else {
      join();
    }
  }

  const Round& head() const { return sealed_.head(); }

  Synced sync(const Tensors& local) {
    if (!pending_) split_update(Arrays("the local weights", local, shared_.theta));
    return settle();
  }

  void snapshot() const {
    const Repository& repository = rounds_.repository();
    const std::string key = snapshot_key(head().number);
    if (repository.size_of(key)) return;
    const Snapshot snapshot = sealed_.save(repository, snapshot_prefix(head().number));
    repository.compare_and_swap(key, encode_snapshot(snapshot, options_.key), std::nullopt);
  }

  std::uint64_t clean(std::uint64_t keep_rounds) const {
    snapshot();
    // Before deleting old rounds, check that the snapshot which replaces them is one that these trainers
    // accept.
    const std::uint64_t round = rounds_.fetch_snapshot(head().number).round;
    return rounds_.remove_below(round, round + 1 - std::min(keep_rounds, round));
  }

 private:
  // How far the pending contribution has come.
  enum class Stage { made, saved, stored, shut_out };

  void join() {
    sealed_.open(options_.key);
    error_.fill_with_zeros();
    sealed_.catch_up();
    // An earlier process with this rank may have contributed and died. Its round has to end first.
    if (rounds_.has_contribution(head().number + 1, options_.rank)) finish_round(nullptr);
    announce();
  }

  void announce() const {
    const bool is_expected =
        std::ranges::find(head().members, options_.rank, &Member::rank) != head().members.end();
    if (!is_expected) rounds_.announce(head().number + 1, options_.rank);
  }

  void split_update(const Arrays& local) {
    const ContributionOptions options{head().origin.run, head().number + 1, options_.rank, options_.gate,
                                      options_.key};
    Arrays::check_apart({&shared_.theta, &shared_.momentum}, {&local});
    if (rounds_.has_contribution(options.round, options.rank))
      fail_repeated_rank(options.round, options.rank);
    const Update update{shared_.theta, local, error_, options};
    Contribution own =
        adopt_bundle(contribution_key(options.round, options.rank), update.bundle(pool_, runtime_), {});
    check_base(own.root, shared_.theta, head().result.theta);
    update.keep_the_rest(pool_);
    pending_ = std::move(own);
    stage_ = Stage::made;
  }

  // Save locally before uploading, so that a restarted trainer knows of all that is in the store.
  void deliver(const Contribution& own) {
    if (stage_ == Stage::made) {
      if (directory_) directory_->save(sealed_, error_, own);
      stage_ = Stage::saved;
    }
    if (stage_ != Stage::saved) return;
    if (rounds_.find_round(own.root.round)) return;
    stage_ = rounds_.put_contribution(own) ? Stage::stored : Stage::shut_out;
    if (stage_ == Stage::shut_out) fail_repeated_rank(own.root.round, own.root.rank);
  }

  void finish_round(const Contribution* own) {
    OpenRound open(rounds_, shared_, head(), options_, pool_, runtime_);
    if (own != nullptr) open.add_own(*own);
    open.wait();
    sealed_.catch_up(open.gathered());
  }

  // Each part can be repeated after an error, and the error buffer changes only in the last.
  Synced settle() {
    const Contribution& own = pending_.value();
    const std::uint64_t number = own.root.round;
    if (head().number < number) {
      deliver(own);
      finish_round(stage_ == Stage::stored ? &own : nullptr);
    } else {
      sealed_.catch_up();
    }
    const Round round = head().number == number ? head() : rounds_.fetch_round(number);
    announce();

    Synced synced{.round = number,
                  .entries = count_entries(own.payloads),
                  .size = own.object.size() + own.packs.size()};
    for (const Member& member : round.members) {
      synced.members.push_back(static_cast<std::uint32_t>(member.rank));
      synced.included |= member.contribution == own.root.origin.hash;
    }
    if (!synced.included) {
      notify(runtime_, NoticeKind::left_out,
             fmt::format("round {} was sealed without rank {}, whose update stays in its error buffer",
                         number, options_.rank));
      restore_entries(own, error_, pool_);
    }
    pending_.reset();
    return synced;
  }

  TrainerOptions options_;
  Runtime runtime_;
  ThreadPool pool_;
  SharedState shared_;
  Arrays error_;
  RoundStore rounds_;
  SealedState sealed_;
  std::optional<StateDirectory> directory_;
  std::optional<Contribution> pending_;  // taken out of the error buffer, and not known to be in a round
  Stage stage_ = Stage::made;
};

Trainer::Trainer(std::shared_ptr<Store> store, const Tensors& theta, const Tensors& momentum,
                 const Tensors& error, TrainerOptions options, Runtime runtime)
    : state_(std::make_unique<State>(std::move(store), theta, momentum, error, std::move(options),
                                     std::move(runtime))) {}

Trainer::~Trainer() = default;

Synced Trainer::sync(const Tensors& local) { return state_->sync(local); }
std::uint64_t Trainer::round() const { return state_->head().number; }
Digest Trainer::digest() const { return state_->head().result.theta; }
void Trainer::snapshot() { state_->snapshot(); }
std::uint64_t Trainer::clean(std::uint64_t keep_rounds) { return state_->clean(keep_rounds); }

}  // namespace pulsepack::loco

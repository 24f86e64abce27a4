#include "publish/fork.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "chain/pins.h"
#include "format/limits.h"
#include "publish/origin_offer.h"
#include "pulsepack/advice.h"
#include "repository/origin_stores.h"
#include "store/relative_paths.h"

namespace pulsepack {
namespace {

// with_given_origin() has put it last, in a form that outlives a change of the working directory.
const std::string& given_location(const Repository& fork) {
  return fork.origin_route().network.origins.back();
}

// The run, and those that it builds on in turn, as far as they can be found. The hub counts as one without an
// id.
std::vector<RunId> lineage_of(ChainView view) {
  std::vector<RunId> runs{view.identity().run};
  while (view.chain().origin && runs.size() <= limits::kOriginDepth) {
    const Origin origin = *view.chain().origin;
    runs.push_back(origin.run);
    if (origin.is_on_hub()) break;
    try {
      view = find_origin_step(view.repository(), origin).view;
    } catch (const Error& error) {
      if (error.error_class() == ErrorClass::cancelled) throw;
      break;
    }
  }
  return runs;
}

std::optional<ChainView> load_if_reachable(const Repository& store) {
  try {
    return ChainView::load_if_exists(store, std::nullopt);
  } catch (const Error& error) {
    if (error.error_class() == ErrorClass::cancelled) throw;
    return std::nullopt;
  }
}

}  // namespace

Repository with_given_origin(const Repository& repository, const PublisherOptions& options) {
  if (!options.origin) return repository;
  const OriginOptions& given = *options.origin;
  std::string location = given.location;
  if (!HubName::parse(location)) {
    if (const auto directory = repository.open_given(location).capabilities().directory)
      location = *directory;
  } else if (given.step || given.key) {
    fail(ErrorClass::usage, "an origin on the hub has no steps and no key; write hf://OWNER/NAME@REVISION");
  }
  OriginRoute route = repository.origin_route();
  if (given.local_copy && HubName::parse(location) && status_of(*given.local_copy))
    route.network.origins.push_back(fs::absolute(*given.local_copy));
  route.network.origins.push_back(std::move(location));
  return repository.with_origin_route(std::move(route));
}

void check_given_origin(const ChainView& view, const OriginOptions& given, const Runtime& runtime) {
  const std::optional<Origin>& origin = view.chain().origin;
  const Repository& fork = view.repository();
  bool is_another = false;
  if (const std::optional<HubName> name = HubName::parse(given.location)) {
    is_another =
        origin && (lower_case(origin->location) != lower_case(std::string(kHubScheme) + name->repository) ||
                   (is_hub_commit(name->revision) && name->revision != origin->commit));
  } else if (const std::optional<ChainView> parent =
                 load_if_reachable(fork.open_given(given_location(fork)))) {
    if (std::ranges::count(lineage_of(*parent), view.identity().run) != 0) {
      fail(ErrorClass::usage, {Advice::omit_origin},
           "{} is this run or builds on it, so as its origin it would make a cycle",
           parent->repository().location());
    }
    // A tag or the head may have moved on since the same command made the fork.
    const std::optional<Step> number = given.step.value_or(StepSelector{}).step;
    is_another = origin && (origin->run != parent->identity().run || (number && number != origin->step));
  }
  if (is_another) {
    fail(ErrorClass::usage, {Advice::omit_origin}, "the store has another origin, {}, and that cannot change",
         describe_origin(*origin));
  }
  if (origin && !origin->pin.empty()) report_lost_pin(view, runtime);
  if (!origin) {
    notify(
        runtime, NoticeKind::unused,
        "the origin is not used: this store exists and stands alone, and only a new one can get an origin");
  }
}

NewFork::NewFork(Repository fork, const PublisherOptions& options, Workers& workers)
    : fork_(std::move(fork)),
      given_(options.origin.value()),
      on_hub_(HubName::parse(given_.location)),
      key_(given_.key ? given_.key : options.writer.key),
      workers_(workers) {
  fill_random(workers.runtime(), run_.bytes);
}

NewFork::~NewFork() {
  if (pin_.empty()) return;
  // An interrupt should leave no pin behind either.
  Runtime unstoppable = workers_.runtime();
  unstoppable.stop = {};
  try {
    if (may_exist_) {
      // Without a chain, a commit whose reply was lost may still land.
      const std::optional<ChainView> now = load_if_reachable(fork_);
      if (!now || now->identity().run == run_) return;
    }
    NetworkOptions network = fork_.origin_route().network;
    network.bearer_token.clear();
    remove_pin(Repository(open_store(given_location(fork_), network, unstoppable)), pin_, key_, unstoppable);
  } catch (const std::exception&) {
    // It only keeps one step of the parent, and `runs` reports it.
  }
}

StepRecord NewFork::pin(const Repository& parent, const StepSelector& step) {
  pin_ = pin_name_in(parent, fork_, run_);
  try {
    return set_pin(parent, pin_, step, key_, workers_.runtime());
  } catch (const Error& error) {
    const ErrorClass kind = error.error_class();
    if (kind == ErrorClass::cancelled || kind == ErrorClass::not_found || kind == ErrorClass::pruned) throw;
    Hints hints{Advice::origin_unprotected};
    if (kind == ErrorClass::untrusted) hints.insert(hints.begin(), Advice::give_origin_key);
    fail(kind, hints, "the origin's step cannot be protected from pruning in {}: {}", parent.location(),
         error.what());
  }
}

void NewFork::reserve() {
  if (listing_ || origin_) return;
  if (on_hub_) {
    listing_ = list_model_on_hub(*on_hub_, fork_, workers_.runtime());
  } else {
    origin_ = reserve_step(fork_.open_given(given_location(fork_)));
  }
}

Loan NewFork::open(const Layout& target) {
  reserve();
  if (on_hub_) return offer_of_hub(*on_hub_, listing_.value(), fork_, target, workers_);
  auto [parent, record] = find_origin_step_in(fork_.open_given(given_location(fork_)), origin_.value());
  // The pin of a fork that has no step yet looks like a leftover, so somebody may have deleted it.
  if (!pin_.empty() && !parent.chain().tags.contains(pin_))
    record = pin(parent.repository(), {.manifest = record.manifest.sha256});
  step_ = {record, fetch_contents(parent.repository(), parent.identity().run, record)};
  return offer_of_step(origin_.value(), *step_, target);
}

Origin NewFork::reserve_step(const Repository& parent) {
  const std::optional<ChainView> view = ChainView::load_if_exists(parent, std::nullopt);
  if (!view) {
    fail(ErrorClass::not_found, "there is no store at {}; an origin is a store, or hf://OWNER/NAME",
         parent.location());
  }
  if (lineage_of(*view).size() > limits::kOriginDepth) {
    fail(ErrorClass::limit, {Advice::detach}, "a fork of {} would lie more than {} origins deep",
         parent.location(), limits::kOriginDepth);
  }
  const StepSelector wanted = given_.step.value_or(StepSelector{});
  StepRecord record;
  try {
    record = given_.unprotected ? view->select(wanted) : pin(parent, wanted);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::not_found && error.error_class() != ErrorClass::pruned) throw;
    fail_because(error, {}, "in the origin {}, {}", parent.location(), error.what());
  }
  const std::optional<std::string> path = path_between(fork_.capabilities(), parent.capabilities());
  Origin origin{.location = path.value_or(parent.location()),
                .run = view->identity().run,
                .manifest = record.manifest.sha256,
                .step = record.step,
                .pin = pin_};
  if (origin.location.size() > limits::kPathSize)
    fail(ErrorClass::limit, "the origin's location is longer than {} bytes", limits::kPathSize);
  if (!path) {
    notify(workers_.runtime(), NoticeKind::assumed,
           fmt::format(
               "{} is not in this store's bucket or directory tree, so readers do not go there by themselves",
               parent.location()),
           {Advice::give_origin, Advice::detach});
  }
  return origin;
}

}  // namespace pulsepack

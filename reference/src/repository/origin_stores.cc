#include "repository/origin_stores.h"

#include "base/fail.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "base/text.h"
#include "format/limits.h"
#include "pulsepack/advice.h"
#include "repository/kept_chains.h"
#include "store/hub.h"
#include "store/settings.h"

namespace pulsepack {
namespace {

std::optional<StepRecord> pinned_record(const ChainView& parent, const Origin& origin) {
  const auto pin = parent.chain().tags.find(origin.pin);
  return pin != parent.chain().tags.end() ? parent.find_serial(pin->second) : std::nullopt;
}

}  // namespace

std::vector<std::string> given_origins(const Repository& fork) {
  std::vector<std::string> locations = fork.origin_route().network.origins;
  if (std::string set = environment("PULSEPACK_ORIGIN"); !set.empty()) locations.push_back(std::move(set));
  return locations;
}

Repository follow_location(const Repository& fork, const Origin& origin) {
  if (std::optional<Repository> store = fork.open_relative(origin.location)) return std::move(*store);
  fail(ErrorClass::missing,
       "it is not in the bucket or directory tree of {}, so it is read only from a place that you give",
       fork.location());
}

OriginStep find_origin_step_in(const Repository& store, const Origin& origin) {
  const std::optional<ChainView> view = ChainView::load_if_exists(store, std::nullopt);
  if (!view) fail(ErrorClass::missing, "there is no store at {}", store.location());
  if (view->identity().run != origin.run)
    fail(ErrorClass::missing, "{} holds another run (if it has the same weights, restore a copy of them)",
         store.location());
  const std::optional<StepRecord> pinned = pinned_record(*view, origin);
  // The pin spares a search through all the pages of a long chain.
  if (pinned && pinned->manifest.sha256 == origin.manifest) return {*view, *pinned};
  try {
    SelectedStep selected = select_fullest(*view, {.manifest = origin.manifest}, std::nullopt);
    return {selected.kept_chain.value_or(*view), std::move(selected.record)};
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::not_found) throw;
  }
  if (!pinned) fail(ErrorClass::missing, "{} no longer keeps that step", store.location());
  return {*view, *pinned};
}

OriginStep find_origin_step(const Repository& fork, const Origin& origin) {
  try {
    return find_origin_step_in(follow_location(fork, origin), origin);
  } catch (const Error& error) {
    if (error.error_class() == ErrorClass::cancelled) throw;
    for (const std::string& location : given_origins(fork)) {
      try {
        if (!HubName::parse(location)) return find_origin_step_in(fork.open_given(location), origin);
      } catch (const Error& there) {
        if (there.error_class() != ErrorClass::missing) throw;
      }
    }
    throw;
  }
}

void check_pinned(const Repository& fork, const Origin& origin) {
  if (origin.is_on_hub() || fetch_stand_in(fork)) return;
  const auto [parent, record] = find_origin_step(fork, origin);
  const std::optional<StepRecord> pinned = pinned_record(parent, origin);
  // A writer that knows no pins may have restated the step, and moved the tag along.
  if (pinned && pinned->step == record.step) return;
  Hints hints{Advice::detach};
  if (!origin.pin.empty()) hints.emplace_back(Advice::pin_again, origin.pin);
  fail(ErrorClass::conflict, hints, "no pin keeps step {} of {}, so pruning that store can break this run",
       number_of(record.step), parent.repository().location());
}

void report_lost_pin(const ChainView& fork, const Runtime& runtime) {
  try {
    if (fork.chain().origin && std::ranges::any_of(fork.all_records(), &StepRecord::borrows))
      check_pinned(fork.repository(), *fork.chain().origin);
  } catch (const Error& error) {
    // Whoever needs the origin will report that it is lost.
    if (error.error_class() == ErrorClass::cancelled) throw;
    if (error.error_class() == ErrorClass::conflict)
      notify(runtime, NoticeKind::assumed, error.what(), error.hints());
  }
}

std::vector<std::pair<StepRecord, EdgeRecord>> borrowing_anchors(std::span<const StepRecord> records) {
  std::vector<std::pair<StepRecord, EdgeRecord>> anchors;
  for (const StepRecord& record : records) {
    for (const EdgeRecord& edge : record.edges) {
      if (edge.borrows()) anchors.emplace_back(record, edge);
    }
  }
  return anchors;
}

std::vector<NamedObject> StandIn::objects() const {
  std::vector<NamedObject> named = objects_of_edge({.root = root}, edge);
  named.pop_back();
  return named;
}

StandIn decode_stand_in(ByteView object) {
  return with_error_context(kStandInKey, [&] {
    return StandIn{{kStandInKey, object.size(), sha256(object)},
                   decode_edge(object, ObjectKind::anchor, EdgeUse::stand_in)};
  });
}

std::optional<StandIn> fetch_stand_in(const Repository& repository) {
  VersionedObject object;
  try {
    object = repository.get(kStandInKey, limits::kRootSize);
  } catch (const Error& error) {
    // A bucket that forbids listing gives this for an absent object. Whoever may list gets the true answer.
    if (error.error_class() != ErrorClass::denied || repository.list_if_allowed({kPageFolder})) throw;
  }
  if (object.state == VersionedObject::State::absent) return std::nullopt;
  return decode_stand_in(object.bytes);
}

}  // namespace pulsepack

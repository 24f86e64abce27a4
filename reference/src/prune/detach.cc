#include "pulsepack/detach.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "chain/chain_writer.h"
#include "chain/pins.h"
#include "chain/stand_in.h"
#include "chain/stored_edges.h"
#include "prune/garbage.h"
#include "repository/kept_chains.h"

namespace pulsepack {
namespace {

Repository with_base(const Repository& repository, const std::optional<fs::path>& base) {
  if (!base) return repository;
  if (!status_of(*base)) fail(ErrorClass::not_found, "there is no checkpoint at {}", quote(base->native()));
  OriginRoute route = repository.origin_route();
  route.network.origins.insert(route.network.origins.begin(), fs::absolute(*base));
  return repository.with_origin_route(std::move(route));
}

// Returns the size of the new anchors. Each is read back before the commit.
std::uint64_t replace_borrowing_anchors(const ChainView& view, ChainWriter& writer,
                                        const EncodingOptions& encoding, const Runtime& runtime) {
  const auto borrowing = borrowing_anchors(view.all_records());
  if (borrowing.empty()) return 0;
  const Repository& repository = view.repository();
  Workers workers(runtime);
  Attempt attempt(repository, view.chain().generation, runtime);
  PathSearch paths(view, runtime);
  StoredEdges builder(view, paths, attempt, encoding, workers);
  std::vector<EdgeRecord> anchors;
  std::uint64_t size = 0;
  Garbage garbage;
  for (const auto& [record, old] : borrowing) {
    size += anchors.emplace_back(builder.build(nullptr, record).record).total_size;
    for (const NamedObject& object : objects_of_edge(repository, old))
      garbage.emplace(object.key, object.size);
  }
  for (const std::string& key : keys_in_kept_chains(view, runtime)) garbage.erase(key);
  writer.commit(view, attempt, [&](const ChainView* current, ChainEdit& edit) {
    // A prune may have made other borrowing anchors, which may share packs with these.
    const auto now = borrowing_anchors(current->all_records());
    if (!std::ranges::equal(now, borrowing,
                            [](const auto& a, const auto& b) { return a.second == b.second; }))
      fail(ErrorClass::conflict, "the store was pruned meanwhile; detach it again");
    for (std::size_t i = 0; i < anchors.size(); ++i)
      edit.add_edge(*current, nullptr, borrowing[i].first, anchors[i], &borrowing[i].second);
  });
  remove_garbage(repository, garbage, runtime);
  return size;
}

bool free_parent(const ChainView& fork, const Origin& origin, const std::optional<SigningKey>& key,
                 const Runtime& runtime) {
  std::string obstacle;
  try {
    const ChainView view = find_origin_step(fork.repository(), origin).view;
    const Repository& parent = view.repository();
    if (!view.chain().tags.contains(origin.pin)) return false;
    if (pin_name_in(parent, fork.repository(), fork.identity().run) == origin.pin)
      return remove_pin(parent, origin.pin, key, runtime);
    obstacle = "it was set for a store in another place, of which this may be a copy";
  } catch (const Error& error) {
    // Another try can still remove the pin, for as long as the chain names it.
    if (error.error_class() == ErrorClass::cancelled || error.error_class() == ErrorClass::unavailable) throw;
    obstacle = error.what();
  }
  notify(runtime, NoticeKind::left_behind,
         fmt::format(
             "the tag {} may still keep {}: {}; delete it there once no copy of this run needs that step",
             origin.pin, describe_origin(origin), obstacle));
  return false;
}

}  // namespace

Detached detach(Store& store, const DetachOptions& options, const Runtime& runtime) {
  ChainWriter writer(with_base(Repository(store, runtime), options.base), options.writer, runtime);
  Detached detached;
  writer.reader().with_chain([&](const ChainView& view) {
    detached.origin = view.chain().origin;
    if (detached.origin) detached.size += replace_borrowing_anchors(view, writer, options.encoding, runtime);
  });
  if (!detached.origin) return detached;
  if (!detached.origin->pin.empty()) {
    detached.removed_pin = free_parent(writer.load(), *detached.origin,
                                       options.origin_key ? options.origin_key : options.writer.key, runtime);
  }
  writer.commit([](const ChainView* current, ChainEdit& edit) {
    if (std::ranges::any_of(current->all_records(), &StepRecord::borrows))
      fail(ErrorClass::conflict, "another writer gave the store an anchor that borrows; detach it again");
    edit.chain.origin.reset();
  });
  if (list_kept_chains(writer.repository()).empty()) remove_stand_in(writer.repository());
  return detached;
}

}  // namespace pulsepack

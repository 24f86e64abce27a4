#include "repair/listed_objects.h"

#include "base/bytes.h"
#include "format/limits.h"
#include "repository/parallel.h"
#include "verify/fault_log.h"

namespace pulsepack {
namespace {

std::optional<ObjectKind> root_kind_of(const Repository& repository, const ListedImmutable& object) {
  if (object.key.ends_with(kTemporaryKeySuffix) || object.size < kHeaderSize) return std::nullopt;
  Bytes header;
  if (!is_attempt_key(object.key)) {
    FaultLog().passes(object.key, [&] {
      repository.get_range(object.key, {0, kHeaderSize}, [&](ByteView piece) { append(header, piece); });
    });
  }
  const bool has_header = header.size() == kHeaderSize && has_magic(header);
  for (const ObjectKind kind : {ObjectKind::manifest, ObjectKind::anchor, ObjectKind::delta}) {
    if (has_header ? kind_of(header) == kind : has_suffix_of(kind, object.key)) return kind;
  }
  return std::nullopt;
}

// Empty if the spare is damaged in any way.
std::optional<ChainView> load_spare(const Repository& repository, const std::string& key) {
  VersionedObject object = repository.get(key, limits::kChainSize);
  try {
    return ChainView(repository, std::move(object), std::nullopt);
  } catch (const Error& error) {
    if (error.error_class() == ErrorClass::unsupported) throw;
    return std::nullopt;
  }
}

}  // namespace

std::vector<ListedImmutable> list_immutable_objects(const Repository& repository, const Runtime& runtime) {
  std::vector<ListedImmutable> objects;
  for (const ListedObject& object : repository.list("")) {
    if (const std::optional<std::uint64_t> generation = generation_of_key(object.key))
      objects.push_back({object.key, object.size, *generation});
  }
  for_each_in_parallel(repository, objects, runtime,
                       [&](ListedImmutable& object) { object.root_kind = root_kind_of(repository, object); });
  return objects;
}

std::optional<EarlierChain> find_earlier_chain(const Repository& repository,
                                               const std::vector<ListedImmutable>& listing, const RunId& run,
                                               const std::optional<ChainView>& own,
                                               const std::optional<ChainView>& mirror) {
  std::optional<EarlierChain> latest;
  const auto rank = [](const EarlierChain& earlier) {
    const Chain& chain = earlier.view.chain();
    return std::tuple(chain.epoch, chain.generation, !earlier.is_draft, !earlier.is_from_mirror);
  };
  const auto offer = [&](EarlierChain earlier) {
    if (earlier.view.identity().run == run && (!latest || rank(earlier) > rank(*latest)))
      latest = std::move(earlier);
  };
  std::uint64_t unreadable = 0;
  std::optional<EarlierChain> latest_signed;
  if (own) {
    offer({*own});
  } else {
    if (mirror) offer({.view = *mirror, .is_from_mirror = true});
    for (const ListedImmutable& object : listing) {
      if (!is_spare_key(object.key) && !is_draft_key(object.key)) continue;
      if (std::optional<ChainView> spare = load_spare(repository, object.key)) {
        EarlierChain found{.view = std::move(*spare), .is_draft = is_draft_key(object.key)};
        const bool is_signed = found.view.identity().run == run && found.view.identity().current_key();
        if (is_signed && (!latest_signed || rank(found) > rank(*latest_signed))) latest_signed = found;
        offer(std::move(found));
      } else {
        unreadable = std::max(unreadable, generation_of_spare(object.key));
      }
    }
  }
  if (!latest) return std::nullopt;
  latest->found = readable_records(latest->view, mirror ? &*mirror : nullptr);
  latest->is_outdated = unreadable > latest->view.chain().generation;
  if (latest_signed) latest->signed_spare = std::move(latest_signed->view);
  return latest;
}

}  // namespace pulsepack

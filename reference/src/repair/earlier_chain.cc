#include "repair/earlier_chain.h"

#include "chain/spare_chain.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

// Empty if it is damaged in any way.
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

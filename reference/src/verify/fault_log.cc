#include "verify/fault_log.h"

#include <algorithm>

#include "base/fail.h"
#include "base/sha256.h"

namespace pulsepack {
namespace {

std::optional<Error> fault_of(const std::string& key, const std::function<void()>& check) {
  try {
    check();
    return std::nullopt;
  } catch (const Error& error) {
    // An object that this release does not understand may be valid.
    if (!can_replace(Supplier::store, error) || error.error_class() == ErrorClass::unsupported) throw;
    return blamed_on(key, error);
  }
}

}  // namespace

bool FaultLog::passes(const std::string& key, const std::function<void()>& check) {
  const std::optional<Error> fault = fault_of(key, check);
  if (fault) log({*fault});
  return !fault;
}

bool FaultLog::passes(const NamedObject& object, const std::function<void()>& check) {
  std::optional<Error> fault = fault_of(object.key, check);
  const auto is_repairable = [&] {
    return fault && fault->object() == object.key && fault->allows(Recovery::rewrite);
  };
  if (is_repairable() && repairer_ && repairer_(object)) fault = fault_of(object.key, check);
  if (fault) log({*fault, is_repairable() ? std::optional(object) : std::nullopt});
  return !fault;
}

void FaultLog::add(const std::string& key, ErrorClass error_class, const std::string& cause) {
  log({Error(error_class, key + ": " + cause, key)});
}

void FaultLog::log(const Entry& entry) {
  const std::scoped_lock lock(mutex_);
  entries_.emplace(entry.error.object(), entry);
}

void salvage_chunks(const Repository& repository, const Pack& pack, const PackIndex& index,
                    SalvagedPack& salvaged) {
  const std::vector<ChunkPlace> places = index.chunk_places();
  salvaged.bytes.resize(pack.size);
  salvaged.good_chunks.resize(places.size());
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (salvaged.good_chunks[i]) continue;
    const MutableByteView chunk = MutableByteView(salvaged.bytes).subspan(places[i].offset, places[i].size);
    auto next = chunk.begin();
    const auto receive = [&](ByteView piece) { next = std::ranges::copy(piece, next).out; };
    // If a chunk cannot be read, the pack is missing or cut short, so the later chunks cannot be read either.
    if (!is_readable([&] { repository.get_range(pack.key, {places[i].offset, chunk.size()}, receive); }))
      return;
    salvaged.good_chunks[i] = sha256(chunk) == index.chunks[i].sha256;
  }
}

}  // namespace pulsepack

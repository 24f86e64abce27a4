#include "maintain/fault_log.h"

#include <algorithm>

#include "base/sha256.h"

namespace pulsepack {
namespace {

std::optional<Error> fault_of(const std::string& key, const std::function<void()>& check) {
  try {
    check();
    return std::nullopt;
  } catch (const Error& error) {
    const ErrorClass error_class = error.error_class();
    const bool breaks_a_rule = error_class == ErrorClass::malformed || error_class == ErrorClass::limit ||
                               error_class == ErrorClass::mismatch;
    if (!breaks_a_rule && !is_storage_fault(error)) throw;
    return error.object().empty() ? Error(error_class, key + ": " + error.what(), key) : error;
  }
}

}  // namespace

bool is_storage_fault(const Error& error) {
  switch (error.error_class()) {
    case ErrorClass::corrupt:
    case ErrorClass::missing:
      return true;
    case ErrorClass::denied:  // what S3 answers for a missing key, and for one in cold storage
    case ErrorClass::io:      // a bad sector
      return !error.object().empty();
    default:
      return false;
  }
}

bool is_readable(const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    if (!is_storage_fault(error)) throw;
    return false;
  }
}

bool FaultLog::passes(const std::string& key, const std::function<void()>& check) {
  const std::optional<Error> fault = fault_of(key, check);
  if (fault) log({*fault});
  return !fault;
}

bool FaultLog::passes(const NamedObject& object, const std::function<void()>& check) {
  std::optional<Error> fault = fault_of(object.key, check);
  const auto is_mendable = [&] { return fault && fault->object() == object.key && is_storage_fault(*fault); };
  if (is_mendable() && mender_ && mender_(object)) fault = fault_of(object.key, check);
  if (fault) log({*fault, is_mendable() ? std::optional(object) : std::nullopt});
  return !fault;
}

void FaultLog::add(const std::string& key, ErrorClass error_class, const std::string& cause) {
  log({Error(error_class, key + ": " + cause, key)});
}

void FaultLog::log(const Entry& entry) {
  const std::scoped_lock lock(mutex_);
  entries_.emplace(entry.error.object(), entry);
}

void salvage_runs(Store& store, const Pack& pack, const PackIndex& index, SalvagedPack& salvaged) {
  const std::vector<RunPlace> places = index.run_places();
  salvaged.bytes.resize(pack.size);
  salvaged.good_runs.resize(places.size());
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (salvaged.good_runs[i]) continue;
    const MutableByteView run = MutableByteView(salvaged.bytes).subspan(places[i].offset, places[i].size);
    auto next = run.begin();
    const auto receive = [&](ByteView piece) { next = std::ranges::copy(piece, next).out; };
    // What cannot be read here is absent or cut short, and so is the rest.
    if (!is_readable([&] { store.get_range(pack.key, {places[i].offset, run.size()}, receive); })) return;
    salvaged.good_runs[i] = sha256(run) == index.runs[i].sha256;
  }
}

}  // namespace pulsepack

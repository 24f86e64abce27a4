// The input is a byte for wants_resealing(), and a bundle of a store's objects. If a deep verification finds
// no damage, every step must be rebuilt.
#include <algorithm>

#include "base/fail.h"
#include "harness.h"
#include "in_memory.h"
#include "pulsepack/history.h"
#include "pulsepack/verify.h"
#include "repository/chain_view.h"
#include "reseal.h"

namespace pulsepack::fuzz {
namespace {

void check_store(Store& store, const std::optional<PublicKey>& trust) {
  const std::stop_source stop;
  Runtime runtime = single_thread();
  runtime.stop = stop.get_token();
  runtime.on_progress = [&](const Progress& progress) {
    if (progress.done_bytes > kLargestOutput) stop.request_stop();
  };

  const ChainView view = ChainView::load(Repository(store), trust);
  refusal_of([&] { read_history(store, {trust}, runtime); });
  std::vector<StepRecord> records = view.chain().records.steps;
  refusal_of([&] { records = view.all_records(); });
  constexpr std::size_t kMostSteps = 8;
  std::optional<Error> refusal;
  for (const StepRecord& record : std::span(records).last(std::min(records.size(), kMostSteps))) {
    StepSelector step{record.step};
    if (record.abandoned) step = {.manifest = record.manifest.sha256};
    try {
      verify_step(store, {step, trust}, runtime);
    } catch (const Error& error) {
      refusal = error;
    }
  }
  refusal_of([&] {
    const bool intact = verify(store, {trust, true}, runtime).damage.empty();
    if (intact && refusal && !stop.stop_requested())
      require(false, fmt::format("a store that verifies can be restored: {}", refusal->what()));
  });
  if (refusal) throw Error(*refusal);
}

void fuzz_store(ByteView input) {
  ByteReader fields(input);
  const bool reseal = wants_resealing(fields.take_le<std::uint8_t>());
  StoreObjects objects;
  for (NamedBytes& file : unbundle(fields.rest())) objects[file.name] = std::move(file.bytes);
  const std::optional<PublicKey> trust = reseal ? reseal_store(objects) : std::nullopt;
  SerialStore store;
  for (const auto& [key, bytes] : objects) {
    if (key == kChainKey || key == kStandInKey || generation_of_key(key)) store.put(key, bytes);
  }
  check_store(store, trust);
}

const Target kStore("store", fuzz_store);

}  // namespace
}  // namespace pulsepack::fuzz

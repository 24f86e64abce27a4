#include "stats/meter.h"

#include <algorithm>
#include <cmath>
#include <ctime>

#include "format/edge.h"

namespace pulsepack {
namespace {

// Unlike the wall clock, this does not count what else the machine is doing.
double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

bool have_same_type(const Layout& base, std::size_t base_item, const Layout& target, std::size_t item) {
  if (item >= target.tensors().size()) return false;
  const TensorEntry& before = base.tensors()[base_item];
  const TensorEntry& after = target.tensors()[item];
  return before.dtype == after.dtype && before.shape == after.shape && before.size == after.size;
}

}  // namespace

Trial& Trial::operator+=(const Trial& other) {
  size += other.size;
  dense_size += other.dense_size;
  compared_payload += other.compared_payload;
  encode_seconds += other.encode_seconds;
  decode_seconds += other.decode_seconds;
  return *this;
}

Trial Meter::try_encoding(std::size_t candidate, ByteView base, const Block& visited, const Layout& layout,
                          bool decode) {
  Tools& tools = tools_[visited.worker];
  std::optional<BlockEncoder>& encoder = tools.encoders[candidate];
  if (!encoder) encoder.emplace(kCandidates[candidate].options);
  const auto sharing =
      static_cast<double>(std::min<std::uint64_t>(workers_.pool().size(), layout.block_count()));

  const double start = thread_seconds();
  const std::optional<BlockEncoding> encoding =
      encoder->encode(base, visited.bytes, layout.items()[visited.place.item].format, tools.payload);
  Trial trial{.encode_seconds = (thread_seconds() - start) / sharing};
  if (!encoding) return trial;
  trial.compared_payload = tools.payload.size();
  trial.size = tools.payload.size() + sizeof(CodedBlock);
  if (!needs_base(*encoding)) trial.dense_size = trial.size;
  if (decode) {
    const MutableByteView decoded = Workers::grown(tools.decoded, visited.place.size);
    std::ranges::copy(base, decoded.begin());
    const double decode_start = thread_seconds();
    tools.decoder.apply(*encoding, tools.payload, decoded);
    trial.decode_seconds = (thread_seconds() - decode_start) / sharing;
  }
  return trial;
}

Comparison Meter::compare(const Snapshot& base, const Snapshot& target, Depth depth) {
  const Layout& base_layout = base.checkpoint->layout();
  const Layout& layout = target.checkpoint->layout();
  const Spans spans = match_blocks(base_layout, base.items, layout);
  const bool with_all = depth == Depth::all_encodings;
  const std::size_t tried = depth == Depth::counts ? 0 : with_all ? kCandidates.size() : 1;
  Comparison result{.items = std::vector<ChangeCount>(layout.items().size())};
  std::mutex mutex;

  const auto measure = [&](const Block& visited) {
    Tools& tools = tools_[visited.worker];
    const std::size_t item = visited.place.item;
    ByteView before;
    ChangeCount count;
    MagnitudeStats magnitudes;
    if (const std::optional<std::uint64_t> block = base_block_of(spans, visited.number)) {
      before = base.checkpoint->read(*block, Workers::grown(tools.base, visited.place.size));
      if (have_same_type(base_layout, base_layout.place_of(*block).item, layout, item)) {
        count = tools.counter.count(layout.tensors()[item].dtype, before, visited.bytes,
                                    depth == Depth::counts ? nullptr : &magnitudes);
      }
    }
    Trials trials;
    for (std::size_t i = 0; i < tried; ++i) trials[i] = try_encoding(i, before, visited, layout, with_all);
    count.payload_size = trials[0].compared_payload;

    const std::scoped_lock lock(mutex);
    result.items[item] += count;
    if (count.elements > 0) result.total += count;
    add_magnitudes(result.magnitudes, magnitudes);
    for (std::size_t i = 0; i < tried; ++i) {
      if (count.elements == 0) trials[i].compared_payload = 0;
      result.trials[i] += trials[i];
    }
  };
  run_pass({layout, target.items}, *target.checkpoint, workers_, {"comparing", std::nullopt, measure});
  return result;
}

Survey Meter::survey(const Snapshot& snapshot, const Assumptions& assumptions) {
  // BF16 rounds away an update that is smaller than about this fraction of the weight.
  constexpr double kRoundingRatio = 256;
  Survey result;
  Absorption& absorption = result.absorption;
  absorption.typical.magnitude = kRoundingRatio * assumptions.learning_rate;
  absorption.worst_case.magnitude =
      absorption.typical.magnitude * std::sqrt((1 - assumptions.beta1) / (1 - assumptions.beta2));

  const Layout& layout = snapshot.checkpoint->layout();
  std::mutex mutex;
  const auto measure = [&](const Block& visited) {
    const auto above = [&](double threshold) -> std::uint64_t {
      if (visited.place.item >= layout.tensors().size()) return 0;
      return count_weights_above(layout.tensors()[visited.place.item].dtype, visited.bytes, threshold);
    };
    const Trial anchor = try_encoding(0, {}, visited, layout, true);
    const std::uint64_t weights = above(-1);
    const std::uint64_t typical = above(absorption.typical.magnitude);
    const std::uint64_t worst_case = above(absorption.worst_case.magnitude);
    const std::scoped_lock lock(mutex);
    result.anchor += anchor;
    absorption.weights += weights;
    absorption.typical.weights_above += typical;
    absorption.worst_case.weights_above += worst_case;
  };
  run_pass({layout, snapshot.items}, *snapshot.checkpoint, workers_, {"surveying", std::nullopt, measure});
  for (Absorption::Threshold* threshold : {&absorption.typical, &absorption.worst_case})
    threshold->share = ratio(threshold->weights_above, absorption.weights);
  return result;
}

}  // namespace pulsepack

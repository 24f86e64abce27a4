// How much a run changes, and what that costs to send and to keep. docs/reference/stats.md defines each
// figure.
#pragma once

#include <map>

#include "pulsepack/origin.h"
#include "pulsepack/store.h"

namespace pulsepack {

// Facts about a run that its checkpoints do not record.
struct Assumptions {
  double learning_rate = 1e-6;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double bits_per_second = 400e6;
  double step_seconds = 60;
  double price_per_gb_month = 0.023;  // in any currency, for 10^9 bytes
};

struct StatsOptions {
  Assumptions assumptions;
  // For two checkpoints.
  InputOptions input;
  // For a store. Each window may hold one more checkpoint in scratch space.
  std::optional<PublicKey> trust;
  Verification verification = Verification::digest;
  std::optional<Step> from;
  std::optional<Step> to;
  std::vector<std::uint64_t> windows = {2, 4, 8, 16, 32};
};

// Elements that were compared bitwise with a base. A ratio is empty where it would divide by zero.
struct ChangeCount {
  std::uint64_t elements = 0;
  std::uint64_t changed = 0;
  std::uint64_t payload_size = 0;  // in the default encoding; not measured for windows and magnitudes

  PULSEPACK_API std::optional<double> changed_share() const;
  PULSEPACK_API std::optional<double> sparsity() const;
  PULSEPACK_API std::optional<double> bits_per_change() const;
  PULSEPACK_API ChangeCount& operator+=(const ChangeCount& other);
};

struct StepStats {
  Step step{};
  Step base{};
  bool spans_gap = false;  // steps between the two were pruned
  ChangeCount count;
  std::uint64_t new_elements = 0;  // of tensors that the base lacks, or has in another dtype or shape
  std::uint64_t delta_size = 0;    // all files, in the default encoding
  std::uint64_t pruned_files = 0;
};

struct WindowStats {
  std::uint64_t k = 0;
  std::uint64_t samples = 0;
  ChangeCount count;
};

struct TensorStats {
  std::string name;
  std::string file;  // empty unless several files hold the name
  std::string dtype;
  ChangeCount count;
};

// Changes, grouped by the magnitude that each weight had before the step.
struct MagnitudeStats {
  std::map<int, ChangeCount> by_exponent;  // floor(log2 |w|)
  ChangeCount zero;
  ChangeCount non_finite;
};

struct HeatMap {
  struct Layer {
    std::string name;
    std::vector<ChangeCount> cells;  // one for each column
  };
  std::vector<Step> columns;  // the last step of each
  std::vector<Layer> layers;
};

struct Absorption {
  struct Threshold {
    double magnitude = 0;
    std::uint64_t weights_above = 0;
    std::optional<double> share;
  };
  std::uint64_t weights = 0;  // finite floating-point elements of the last step
  Threshold typical;
  Threshold worst_case;
};

// The cost of one step. Times are measured on this machine, and divided by its threads.
struct CodingCost {
  double size = 0;
  double encode_seconds = 0;
  double decode_seconds = 0;
};

struct EncodingEstimate {
  std::string name;
  std::optional<EncodingOptions> options;  // empty for sending the checkpoint whole
  CodingCost cost;
  std::optional<double> bits_per_change;
  double sync_seconds = 0;
  double utilisation = 0;
};

struct AnchorEstimate {
  std::uint64_t interval = 0;
  double stored_size_per_step = 0;
  double mean_cold_start_size = 0;
  double mean_cold_start_seconds = 0;
  double worst_cold_start_seconds = 0;
};

struct Estimates {
  std::uint64_t sampled_steps = 0;
  std::vector<EncodingEstimate> encodings;
  std::size_t best = 0;  // in `encodings`
  std::vector<AnchorEstimate> anchor_intervals;
};

struct StatsWarning {
  std::string cause;    // one of those in docs/reference/stats.md
  std::string message;  // safe to print on a terminal
};

struct StoredEdge {
  Step step{};
  std::optional<Step> base;  // empty for an anchor
  std::uint64_t size = 0;
  bool abandoned = false;
};

// What the kept steps take as checkpoints, and in the store.
struct Usage {
  struct Part {
    std::string kind;  // a kind of file, or the store's own records
    std::uint64_t raw_size = 0;
    std::uint64_t stored_size = 0;
  };
  std::vector<Part> parts;
  Part total;
  double raw_monthly_cost = 0;
  double stored_monthly_cost = 0;
  std::optional<Origin> origin;
  std::uint64_t borrowed_size = 0;  // the most that one anchor takes from there
};

struct Stats {
  std::string source;
  Assumptions assumptions;
  Step first_step{};
  Step last_step{};

  // Of the last step.
  std::uint64_t size = 0;
  std::uint64_t anchor_size = 0;
  std::map<std::string, std::string> metadata;
  Absorption absorption;

  // Each step against the one kept before it.
  std::vector<StepStats> steps;
  HeatMap heat_map;

  // Sums over `summed_steps` steps. Steps that span a gap are left out, unless every step does.
  std::uint64_t summed_steps = 0;
  ChangeCount total;
  std::uint64_t total_delta_size = 0;
  std::vector<WindowStats> windows;
  std::vector<TensorStats> tensors;
  MagnitudeStats magnitudes;
  std::optional<Estimates> estimates;  // empty if there is only one step
  std::vector<StatsWarning> warnings;

  std::vector<StoredEdge> edges;  // empty for two checkpoints
  std::optional<Usage> usage;     // empty for two checkpoints
};

// The `usage` of store_stats() alone. It reads manifests and indexes, but no weights.
PULSEPACK_API Usage store_usage(Store& store, const StatsOptions& options = {}, const Runtime& runtime = {});

// Rebuilds and verifies each step that is not abandoned, from the one before it, in scratch files.
PULSEPACK_API Stats store_stats(Store& store, const StatsOptions& options = {}, const Runtime& runtime = {});

// The two count as steps 0 and 1.
PULSEPACK_API Stats pair_stats(const std::filesystem::path& old_checkpoint,
                               const std::filesystem::path& new_checkpoint, const StatsOptions& options = {},
                               const Runtime& runtime = {});

}  // namespace pulsepack

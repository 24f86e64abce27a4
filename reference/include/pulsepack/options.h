// Settings that several operations share.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "pulsepack/keys.h"
#include "pulsepack/notice.h"
#include "pulsepack/types.h"

namespace pulsepack {

struct Progress {
  std::string_view activity;
  std::uint64_t done_bytes = 0;
  std::uint64_t total_bytes = 0;
};

enum class Phase { fetch, decode, verify, encode, upload };

// One piece of an operation. Pieces overlap, because threads share the work.
struct Work {
  Phase phase = Phase::fetch;
  std::chrono::nanoseconds time{0};
  std::uint64_t bytes = 0;  // moved from or to the store
};

class RangeCache;

// What an operation takes from its surroundings. Callbacks may run on any thread.
struct Runtime {
  unsigned threads = 0;  // 0: one for each core
  std::function<void(const Progress&)> on_progress;
  std::function<void(const Notice&)> on_notice;
  std::stop_token stop;
  std::filesystem::path scratch_dir;                     // empty: the system's temporary directory
  std::function<void(MutableByteView)> random;           // empty: the system's generator
  std::function<void(std::chrono::milliseconds)> sleep;  // empty: real time
  std::function<std::int64_t()> unix_time;               // empty: the system's clock
  std::function<void(const Work&)> on_work;              // must not throw
  RangeCache* range_cache = nullptr;                     // set by the Python package only
};

// `fast` is `automatic` without the pass that ranks weights by exponent, at either end. Its deltas are
// larger.
enum class Encoding { automatic, residual, overwrite, dense, fast };
enum class Compressor { zstd, lz4, none };

struct EncodingOptions {
  Encoding encoding = Encoding::automatic;
  Compressor compressor = Compressor::zstd;
  int zstd_level = 1;
  // With `automatic` or `fast`: a block that has changed in many places is coded only as byte planes, which
  // is several times as fast, and somewhat larger. That spares tensors of 16 bits or fewer in files at the
  // top, which are the weights that a run keeps.
  bool is_training_state = false;
};

// The settings that move a step fastest, end to end, over a link of this speed.
PULSEPACK_API EncodingOptions encoding_for_bandwidth(double bits_per_second);

// How a checkpoint on disk is read. Globs follow docs/reference/conventions.md.
struct InputOptions {
  std::vector<std::string> exclude;  // files to leave out
  std::vector<std::string> opaque;   // files to store without parsing them, or checking that they are whole
  bool follow_links = false;         // also those that lead out of the checkpoint, to anything
};

enum class Verification {
  digest,    // everything, ending on the digests
  checksum,  // object hashes and XXH3 checksums only
};

// What an operation that changes a chain needs.
struct WriterOptions {
  std::optional<SigningKey> key;
  std::optional<PublicKey> trust;
  // Promises that nobody else writes. A store that ignores preconditions needs this.
  bool single_writer = false;
};

// How a store is written. Its chain remembers these, so that a later command need not repeat them.
struct StoreSettings {
  std::map<std::string, std::string> bucket;  // encryption and storage class: see Store::write_settings()
  std::vector<std::string> exclude;
  std::optional<std::uint64_t> anchor_every;  // empty: anchors by cost
  bool plain_containers = false;              // containers are not split into segments
  bool operator==(const StoreSettings&) const = default;
};

struct FileRetention {
  std::string glob;
  std::uint64_t keep_steps = 0;
  std::uint64_t keep_every = 0;  // also in the steps that this divides, which then stay
  bool operator==(const FileRetention&) const = default;
};

// What pruning keeps, besides the head and tagged steps, which keep all their files. Zero means that a rule
// is not set. With none of the first three set, every step stays.
struct Retention {
  std::uint64_t keep_steps = 0;
  std::uint64_t keep_anchors = 0;
  std::uint64_t keep_every = 0;
  std::vector<FileRetention> files;
  // Gives up the `keep_every` rules of the store's policy, which otherwise stay in force, and lets final
  // models go like other steps. It is not stored.
  bool drop_milestones = false;
  bool operator==(const Retention&) const = default;
};

// The policy of the PULSE paper. It applies only to a store that was never given a rule.
inline Retention default_retention() { return {.keep_steps = 100, .keep_anchors = 10}; }

// Names one step: by number, by manifest hash, by tag, or the head if none is set.
struct StepSelector {
  std::optional<Step> step;
  std::optional<Digest> manifest;
  std::optional<std::string> tag;
};

// From a number, a tag or "latest". Throws `usage` for anything else.
PULSEPACK_API StepSelector parse_step_selector(std::string_view text);
// Throws `usage` unless a tag can have that name.
PULSEPACK_API void check_tag_name(std::string_view name);

}  // namespace pulsepack

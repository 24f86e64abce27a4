#include "measure.h"

#include <ctime>
#include <limits>

#include "base/fail.h"
#include "base/sha256.h"
#include "cast.h"
#include "kernels/kernel_set.h"
#include "kernels/leaf_hash.h"
#include "method.h"

namespace pulsepack::bench {
namespace {

constexpr double kUnmeasured = std::numeric_limits<double>::infinity();

struct Contender {
  std::string name;
  std::unique_ptr<Method> method;
};

std::vector<Contender> delta_contenders(Workers& workers) {
  std::vector<Contender> all;
  all.push_back({"XOR + zstd-1 + XXH3", make_baseline(Recipe::xor_bytes, workers)});
  all.push_back({"16-bit gaps + XORed values + zstd-1 + XXH3", make_baseline(Recipe::xor_sparse, workers)});
  all.push_back({"gaps + new values + zstd-1 + flat SHA-256", make_baseline(Recipe::paper, workers)});
  all.push_back({"pulsepack", make_pulsepack({}, Verification::digest, workers)});
  all.push_back({"pulsepack, no digest", make_pulsepack_without_digest(workers)});
  const auto add_overwrite = [&](const char* name, Compressor compressor, Verification verification) {
    all.push_back({name, make_pulsepack({Encoding::overwrite, compressor}, verification, workers)});
  };
  add_overwrite("pulsepack overwrite, zstd", Compressor::zstd, Verification::digest);
  add_overwrite("pulsepack overwrite, lz4", Compressor::lz4, Verification::digest);
  add_overwrite("pulsepack overwrite, none", Compressor::none, Verification::digest);
  add_overwrite("pulsepack overwrite, zstd, verify checksum", Compressor::zstd, Verification::checksum);
  return all;
}

std::vector<Contender> anchor_contenders(Workers& workers) {
  std::vector<Contender> all;
  all.push_back({"zstd-1 + XXH3", make_baseline(Recipe::xor_bytes, workers)});
  all.push_back({"pulsepack", make_pulsepack({}, Verification::digest, workers)});
  all.push_back({"pulsepack, no digest", make_pulsepack_without_digest(workers)});
  return all;
}

// One thread is timed by its CPU time, which other programs disturb less than the wall clock.
void keep_shortest(double& shortest, unsigned threads, const std::function<void()>& action) {
  const auto now = [&] {
    timespec time{};
    clock_gettime(threads == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  };
  const double start = now();
  action();
  shortest = std::min(shortest, now() - start);
}

// The methods take turns, so that a busy moment on the machine does not fall on one of them alone.
void run_contenders(const std::vector<Contender>& contenders, Snapshot* base, Snapshot& target,
                    const Settings& settings, std::vector<Row>& totals) {
  Snapshot weights(target.layout());
  std::vector<Row> best(contenders.size(), {"", 0, kUnmeasured, kUnmeasured});
  for (unsigned repeat = 0; repeat < settings.repeats; ++repeat) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      Method& method = *contenders[i].method;
      keep_shortest(best[i].encode_seconds, settings.threads,
                    [&] { best[i].payload_bytes = method.encode(base, target); });
      if (base != nullptr) {
        std::ranges::copy(base->bytes(), weights.bytes().begin());
      } else {
        std::memset(weights.bytes().data(), 0, weights.bytes().size());
      }
      keep_shortest(best[i].apply_seconds, settings.threads, [&] { method.apply(weights); });
      if (text_of(weights.bytes()) != text_of(target.bytes())) {
        fail(ErrorClass::mismatch, "{} did not give back the exact bytes", contenders[i].name);
      }
    }
  }
  totals.resize(contenders.size());
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    totals[i].name = contenders[i].name;
    totals[i].payload_bytes += best[i].payload_bytes;
    totals[i].encode_seconds += best[i].encode_seconds;
    totals[i].apply_seconds += best[i].apply_seconds;
  }
}

void count_changes(Snapshot& base, Snapshot& target, Results& results) {
  std::vector<std::uint32_t> positions(kBlockSize);
  for (std::uint64_t i = 0; i < target.layout().block_count(); ++i) {
    const unsigned width = target.format_of(i).width;
    results.elements += target.block(i).size() / width;
    results.changed_elements +=
        kernels().find_changes(base.block(i), target.block(i), width, positions.data());
  }
}

void time_hashes(ByteView bytes, unsigned repeats, Results& results) {
  std::vector<Digest> leaves(divide_up(bytes.size(), kLeafSize));
  results.openssl_seconds = results.leaf_hash_seconds = kUnmeasured;
  for (unsigned repeat = 0; repeat < repeats; ++repeat) {
    keep_shortest(results.openssl_seconds, 1, [&] { sha256(bytes); });
    keep_shortest(results.leaf_hash_seconds, 1, [&] { hash_leaves(bytes, leaves); });
  }
}

}  // namespace

Results measure(const Settings& settings) {
  const std::vector<fs::path> all_paths = list_checkpoints(settings.folder);
  const auto paths = std::span(all_paths).last(
      settings.last == 0 ? all_paths.size() : std::min(settings.last, all_paths.size()));
  std::optional<Caster> caster;
  if (!settings.cast.empty()) caster.emplace(settings.cast);
  const auto load = [&](const fs::path& path) {
    Snapshot snapshot = Snapshot::load(path);
    return caster ? caster->cast(snapshot) : std::move(snapshot);
  };

  const Runtime runtime{.threads = settings.threads};
  Workers workers(runtime);
  const std::vector<Contender> contenders = delta_contenders(workers);
  Results results{.steps = paths.size() - 1};
  Snapshot base = load(paths.front());
  for (const fs::path& path : paths.subspan(1)) {
    Snapshot target = load(path);
    if (base.layout() != target.layout()) base = base.rearranged(target.layout());
    results.step_bytes += target.bytes().size();
    count_changes(base, target, results);
    run_contenders(contenders, &base, target, settings, results.deltas);
    base = std::move(target);
  }
  results.anchor_bytes = base.bytes().size();
  run_contenders(anchor_contenders(workers), nullptr, base, settings, results.anchors);
  time_hashes(base.bytes(), settings.repeats, results);
  return results;
}

}  // namespace pulsepack::bench

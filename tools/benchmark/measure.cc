#include "measure.h"

#include "base/sha256.h"
#include "kernels/kernel_set.h"
#include "kernels/leaf_hash.h"
#include "steps.h"

namespace pulsepack::bench {
namespace {

struct Contender {
  std::string name;
  std::unique_ptr<Method> method;
  std::optional<EncodingOptions> encoding;
};

std::vector<Contender> delta_contenders(Workers& workers) {
  std::vector<Contender> all;
  all.push_back({"XOR + zstd-1 + XXH3", make_baseline(Recipe::xor_bytes, workers)});
  all.push_back({"16-bit gaps + XORed values + zstd-1 + XXH3", make_baseline(Recipe::xor_sparse, workers)});
  all.push_back({"gaps + new values + zstd-1 + flat SHA-256", make_baseline(Recipe::paper, workers)});
  const auto add_pulsepack = [&](const char* name, const EncodingOptions& options) {
    all.push_back({name, make_pulsepack(options, DigestScheme::sha256, workers), options});
  };
  add_pulsepack("pulsepack", {});
  add_pulsepack("pulsepack fast", {Encoding::fast});
  add_pulsepack("pulsepack overwrite, zstd", {Encoding::overwrite, Compressor::zstd});
  add_pulsepack("pulsepack overwrite, lz4", {Encoding::overwrite, Compressor::lz4});
  add_pulsepack("pulsepack overwrite, none", {Encoding::overwrite, Compressor::none});
  all.push_back({"pulsepack xxh3", make_pulsepack({}, DigestScheme::xxh3, workers)});
  all.push_back({"pulsepack xxh3, fast", make_pulsepack({Encoding::fast}, DigestScheme::xxh3, workers)});
  all.push_back({"pulsepack's codec and XXH3 alone", make_codec_alone(workers)});
  return all;
}

std::vector<Contender> anchor_contenders(Workers& workers) {
  std::vector<Contender> all;
  all.push_back({"zstd-1 + XXH3", make_baseline(Recipe::xor_bytes, workers)});
  all.push_back({"pulsepack", make_pulsepack({}, DigestScheme::sha256, workers)});
  all.push_back({"pulsepack xxh3", make_pulsepack({}, DigestScheme::xxh3, workers)});
  all.push_back({"pulsepack's codec and XXH3 alone", make_codec_alone(workers)});
  return all;
}

// The methods take turns, so that a busy moment on the machine does not fall on one of them alone.
void run_contenders(const std::vector<Contender>& contenders, Snapshot* base, Snapshot& target,
                    const Settings& settings, std::vector<Row>& totals) {
  Snapshot weights(target.layout());
  std::vector<Row> best(contenders.size(), {"", {}, 0, kUnmeasured, {kUnmeasured, kUnmeasured, kUnmeasured}});
  // An anchor has no commit.
  const std::size_t check_kinds = kAllChecks.size() - (base == nullptr ? 1 : 0);
  for (unsigned repeat = 0; repeat < settings.repeats; ++repeat) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      Method& method = *contenders[i].method;
      method.forget();
      keep_shortest(best[i].encode_seconds, settings.threads,
                    [&] { best[i].payload_bytes = method.encode(base, target); });
      for (std::size_t k = 0; k < check_kinds; ++k) {
        if (!method.offers(kAllChecks[k])) continue;
        weights.reset_to(base);
        keep_shortest(best[i].apply_seconds[k], settings.threads,
                      [&] { method.apply(weights, kAllChecks[k]); });
        weights.expect_bytes_of(target, contenders[i].name);
      }
    }
  }
  totals.resize(contenders.size());
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    totals[i].name = contenders[i].name;
    totals[i].encoding = contenders[i].encoding;
    totals[i].payload_bytes += best[i].payload_bytes;
    totals[i].encode_seconds += best[i].encode_seconds;
    for (std::size_t k = 0; k < check_kinds; ++k) {
      if (best[i].apply_seconds[k] != kUnmeasured) totals[i].apply_seconds[k] += best[i].apply_seconds[k];
    }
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
  Steps steps(settings);
  const Runtime runtime{.threads = settings.threads};
  Workers workers(runtime);
  const std::vector<Contender> contenders = delta_contenders(workers);
  Results results{.steps = steps.size() - 1};
  Snapshot base = steps.load(0);
  for (std::size_t step = 1; step < steps.size(); ++step) {
    Snapshot target = steps.load(step);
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

#include "loco/contribution.h"

#include "base/runtime.h"
#include "format/digest.h"
#include "format/limits.h"
#include "loco/arithmetic.h"
#include "loco/entries.h"
#include "loco/packs.h"

namespace pulsepack::loco {
namespace {

// One thread's memory for gating blocks.
class BlockGate {
 public:
  // The result is valid until the next call. Only with `commit` is the error buffer written.
  Entries run(const Update& update, std::uint64_t block, bool commit) {
    const std::span<float> error = update.error.block(block);
    const GateJob job{update.theta.block(block).data(),
                      update.local.block(block).data(),
                      error.data(),
                      static_cast<std::uint32_t>(error.size()),
                      cast_of(update.options.gate),
                      commit ? error.data() : kept_.take(error.size()).data(),
                      positions_.take(error.size() + kEntrySlack).data(),
                      values_.take(error.size() + kEntrySlack).data()};
    const GateOutcome outcome = run_gate(job);
    const Entries sent{{job.positions, outcome.count}, {job.values, outcome.count}};
    if (outcome.finite) return sent;
    const auto in_kept = find_non_finite({job.kept, job.size});
    fail(ErrorClass::bad_checkpoint,
         "the update of {} is a NaN or an infinity, so rank {} sends nothing; has it diverged?",
         update.theta.describe(block,
                               in_kept ? *in_kept : sent.positions[find_non_finite(sent.values).value_or(0)]),
         update.options.rank);
  }

 private:
  Scratch<float> kept_;
  Scratch<std::uint32_t> positions_;
  Scratch<float> values_;
};

void check_block_count(const ContributionRoot& root, const Arrays& like) {
  if (count_blocks(root.packs) != like.block_count()) {
    fail(ErrorClass::malformed, "it has {} blocks, and the tensors have {}", count_blocks(root.packs),
         like.block_count());
  }
}

}  // namespace

Contribution open_bundle(std::string name, ByteView bundle, Trust trust) {
  Contribution contribution{std::move(name)};
  with_error_context(contribution.name, [&] {
    contribution.object = root_of_bundle(bundle);
    contribution.root = decode_contribution(contribution.object, trust);
    contribution.packs = bundle.subspan(contribution.object.size());
    contribution.payloads = payloads_of(contribution.root.packs, contribution.packs);
  });
  return contribution;
}

Contribution adopt_bundle(std::string name, Bytes bundle, Trust trust) {
  auto owner = std::make_shared<const Bytes>(std::move(bundle));
  Contribution contribution = open_bundle(std::move(name), *owner, trust);
  contribution.owner = std::move(owner);
  return contribution;
}

void check_base(const ContributionRoot& root, const Arrays& theta, const Digest& digest) {
  if (root.theta != digest) {
    fail(ErrorClass::wrong_base, "rank {} started from the wrong theta: {} and not {}", root.rank,
         root.theta.hex(), digest.hex());
  }
  check_block_count(root, theta);
}

void check_entries(const Contribution& contribution, const Arrays& like, ThreadPool& pool) {
  std::vector<EntryReader> readers(pool.size());
  with_error_context(contribution.name, [&] {
    check_block_count(contribution.root, like);
    pool.for_each(like.block_count(), [&](unsigned worker, std::uint64_t block) {
      readers[worker].take(contribution.payloads[block], like, block);
    });
  });
}

void restore_entries(const Contribution& contribution, const Arrays& error, ThreadPool& pool) {
  std::vector<EntryReader> readers(pool.size());
  pool.for_each(error.block_count(), [&](unsigned worker, std::uint64_t block) {
    scatter(readers[worker].take(contribution.payloads[block], error, block), error.block(block));
  });
}

void check_options(const ContributionOptions& options) {
  if (options.rank >= limits::kTrainers) {
    fail(ErrorClass::usage, "the rank {} is not below {}", options.rank, limits::kTrainers);
  }
  if (options.round == 0 || options.round > limits::kNumber) {
    fail(ErrorClass::usage, "the round {} is not from 1 to 2^63 - 1", options.round);
  }
}

Bytes Update::bundle(ThreadPool& pool, const Runtime& runtime) const {
  check_options(options);
  Arrays::check_apart({&error}, {&theta, &local});
  std::vector<BlockGate> gates(pool.size());
  std::vector<EntryWriter> writers(pool.size());
  std::vector<Digest> hashes(theta.block_count());
  Packed packed = pack_blocks(hashes.size(), pool, [&](unsigned worker, std::uint64_t block, Bytes& payload) {
    throw_if_cancelled(runtime);
    const std::span<float> weights = theta.block(block);
    hashes[block] = hash_block(DigestScheme::sha256, bytes_of_floats(weights));
    writers[worker].put(gates[worker].run(*this, block, /*commit=*/false), weights.size(), payload);
  });
  Bytes bytes = encode_contribution({{options.run},
                                     options.round,
                                     options.rank,
                                     theta.digest_from(hashes),
                                     options.gate,
                                     std::move(packed.packs)},
                                    options.key);
  append(bytes, packed.bytes);
  return bytes;
}

void Update::keep_the_rest(ThreadPool& pool) const {
  std::vector<BlockGate> gates(pool.size());
  pool.for_each(theta.block_count(), [&](unsigned worker, std::uint64_t block) {
    gates[worker].run(*this, block, /*commit=*/true);
  });
}

Bytes contribute(const Tensors& theta, const Tensors& local, const Tensors& error,
                 const ContributionOptions& options, const Runtime& runtime) {
  const Arrays shared("theta", theta);
  const Arrays own("the local weights", local, shared);
  const Arrays buffer("the error buffer", error, shared);
  const Update update{shared, own, buffer, options};
  ThreadPool pool(thread_count(runtime));
  Bytes bundle = update.bundle(pool, runtime);
  update.keep_the_rest(pool);
  return bundle;
}

void take_back(const Tensors& error, ByteView bundle, const Runtime& runtime) {
  const Arrays buffer("the error buffer", error);
  Arrays::check_apart({&buffer}, {});
  const Contribution contribution = open_bundle("the contribution", bundle, {});
  ThreadPool pool(thread_count(runtime));
  check_entries(contribution, buffer, pool);
  restore_entries(contribution, buffer, pool);
}

}  // namespace pulsepack::loco

#include "chain/stand_in.h"

#include <algorithm>
#include <set>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "format/limits.h"
#include "pipeline/apply_block.h"
#include "pipeline/edge_writer.h"
#include "pipeline/encode_blocks.h"
#include "pipeline/origin_blocks.h"
#include "pipeline/step_contents.h"
#include "repository/parallel.h"

namespace pulsepack {
namespace {

// Empty for one that is damaged, since nothing in it can then be relied on.
std::optional<StandIn> decode_if_intact(const VersionedObject& object) {
  try {
    if (object.state == VersionedObject::State::fetched) return decode_stand_in(object.bytes);
  } catch (const Error& error) {
    if (!can_replace(Supplier::store, error)) throw;
  }
  return std::nullopt;
}

std::span<const BorrowedBlock> blocks_of(const Pack& pack, const Loan& held) {
  return {std::ranges::lower_bound(held.blocks, pack.first_block, {}, &BorrowedBlock::block),
          std::ranges::upper_bound(held.blocks, pack.last_block, {}, &BorrowedBlock::block)};
}

// No signature covers a stand-in, so its own hashes of the pack prove nothing about the blocks.
void check_blocks(const Repository& mirror, const Pack& pack, const Loan& held) {
  const PackIndex index = mirror.fetch_pack_index(pack, kStandInKey);
  const Bytes bytes = mirror.fetch_pack(pack, index);
  std::size_t right = 0;
  Bytes block;
  for (const ChunkPlace& chunk : index.chunk_places()) {
    std::uint64_t offset = chunk.offset + chunk.first_payload;
    for (const CodedBlock& coded : chunk.blocks) {
      if (const BorrowedBlock* entry = held.find(coded.block)) {
        block.resize(entry->size);
        apply_coded_block(coded, ByteView(bytes).subspan(offset, coded.payload_size), {}, block);
        right += sha256(block) == entry->sha256 ? 1 : 0;
      }
      offset += coded.payload_size;
    }
  }
  if (right != blocks_of(pack, held).size())
    fail(ErrorClass::corrupt, "it does not give the blocks that {} lists", kStandInKey);
}

bool is_intact(const Repository& mirror, const Pack& pack, const Loan& held, StandInCheck check) {
  try {
    with_error_context(pack.key, [&] { check_stored_size(mirror, named_object(pack, kStandInKey)); });
    if (pack.index.stored) {
      with_error_context(pack.key, [&] { check_stored_size(mirror, named_object(*pack.index.stored, {})); });
    }
    if (check == StandInCheck::bytes) with_error_context(pack.key, [&] { check_blocks(mirror, pack, held); });
    return true;
  } catch (const Error& error) {
    if (!can_replace(Supplier::store, error)) throw;
    return false;
  }
}

// Takes the bad packs and their blocks out of the edge, and returns their keys.
std::vector<std::string> drop_bad_packs(const Repository& mirror, Edge& edge, StandInCheck check,
                                        const Runtime& runtime) {
  std::vector<Pack> bad;
  std::mutex mutex;
  for_each_in_parallel(mirror, edge.packs, runtime, [&](const Pack& pack) {
    if (is_intact(mirror, pack, edge.loan.value(), check)) return;
    const std::scoped_lock lock(mutex);
    bad.push_back(pack);
  });
  std::vector<std::string> keys;
  for (const Pack& pack : bad) {
    std::erase(edge.packs, pack);
    keys.push_back(pack.key);
    if (pack.index.stored) keys.push_back(pack.index.stored->key);
  }
  std::set<std::uint32_t> in_packs;
  for (const Pack& pack : edge.packs) {
    for (const BorrowedBlock& held : blocks_of(pack, edge.loan.value())) in_packs.insert(held.block);
  }
  std::erase_if(edge.loan.value().blocks,
                [&](const BorrowedBlock& held) { return !in_packs.contains(held.block); });
  return keys;
}

// One try at bringing a stand-in up to date. It is replaced in parts, so that a copy that is killed resumes.
class StandInUpdate {
 public:
  StandInUpdate(const ChainView& source, const Repository& mirror, const Runtime& runtime)
      : source_(source),
        mirror_(mirror),
        runtime_(runtime),
        stored_(mirror.get(kStandInKey, limits::kRootSize)),
        edge_(decode_if_intact(stored_).value_or(StandIn{}).edge) {
    if (!edge_.loan) edge_ = {.loan = Loan{}};
    held().origin = {.location = kStandInKey};
  }

  // False if another copy replaced the stand-in meanwhile.
  bool run(std::span<const StepRecord> records, StandInCheck check, StandInWork& work) {
    const std::vector<std::string> bad_keys = drop_bad_packs(mirror_, edge_, check, runtime_);
    if (!bad_keys.empty() && !replace(work)) return false;
    // A copier need not have the right to delete.
    for (const std::string& key : bad_keys) is_readable([&] { mirror_.remove(key); });
    std::set<Digest> known;
    for (const BorrowedBlock& block : held().blocks) known.insert(block.sha256);
    for (const auto& [record, anchor] : borrowing_anchors(records)) {
      Loan lacking = fetch_edge_root(source_.repository(), anchor).loan.value_or(Loan{});
      std::erase_if(lacking.blocks,
                    [&](const BorrowedBlock& block) { return !known.insert(block.sha256).second; });
      if (!lacking.blocks.empty() && !add_blocks(record, lacking, work)) return false;
    }
    return true;
  }

 private:
  Loan& held() { return edge_.loan.value(); }

  bool add_blocks(const StepRecord& record, const Loan& lacking, StandInWork& work) {
    const StepContents contents = fetch_contents(source_.repository(), source_.identity().run, record);
    const Layout& layout = *contents.layout;
    for (const BorrowedBlock& block : lacking.blocks) {
      if (block.block >= layout.block_count() || block.size != layout.place_of(block.block).size)
        fail(ErrorClass::malformed, "step {} borrows a block that it does not have", number_of(record.step));
    }
    OriginBlocks origin(source_.repository(), lacking, layout, runtime_);
    const std::uint64_t part_size = std::max(kSmallestPart, lacking.size() / kMostParts);
    for (auto next = lacking.blocks.begin(); next != lacking.blocks.end();) {
      const auto first = next;
      for (std::uint64_t size = 0; next != lacking.blocks.end() && size < part_size; ++next)
        size += next->size;
      if (!add_part(record.step, layout, lacking.of({first, next}), origin, work)) return false;
    }
    return true;
  }

  bool add_part(Step step, const Layout& layout, const Loan& part, OriginBlocks& origin, StandInWork& work) {
    Attempt attempt(mirror_, source_.chain().generation, runtime_);
    EdgeWriter writer(attempt, ObjectKind::anchor, step);
    Workers workers(runtime_);
    const auto add = [&](CodedBlock coded, ByteView payload) {
      BorrowedBlock& entry = held().blocks.emplace_back(*part.find(coded.block));
      coded.block = entry.block = static_cast<std::uint32_t>(edge_.block_count++);
      writer.add(coded, payload);
    };
    // The blocks are checked by SHA-256 as they arrive, so the cheaper scheme will do.
    encode_blocks({{layout, part.spans()}, origin, {}, nullptr, DigestScheme::xxh3}, {}, workers, add);
    const StandIn added{.edge = {.packs = writer.finish_packs()}};
    std::ranges::copy(added.edge.packs, std::back_inserter(edge_.packs));
    for (const NamedObject& object : added.objects()) work = {work.objects + 1, work.size + object.size};
    // A refusal may answer the retry of a write that landed, so the packs stay either way.
    attempt.set_may_be_referenced(true);
    return replace(work);
  }

  bool replace(StandInWork& work) {
    const Bytes root = encode_edge(edge_);
    if (root.size() > limits::kRootSize || held().blocks.size() > limits::kBorrowedBlocks)
      fail(ErrorClass::limit, "the run borrows more blocks than a mirror can hold");
    const bool was_absent = stored_.state == VersionedObject::State::absent;
    if (!mirror_.compare_and_swap(kStandInKey, root,
                                  was_absent ? std::nullopt : std::optional(stored_.version)))
      return false;
    work = {work.objects + 1, work.size + root.size()};
    stored_ = mirror_.get(kStandInKey, limits::kRootSize);
    return stored_.bytes == root;
  }

  static constexpr std::uint64_t kSmallestPart = 64 * kMiB;
  static constexpr std::uint64_t kMostParts = 32;

  const ChainView& source_;
  const Repository& mirror_;
  const Runtime& runtime_;
  VersionedObject stored_;
  Edge edge_;
};

}  // namespace

StandInWork update_stand_in(const ChainView& source, std::span<const StepRecord> records,
                            const Repository& mirror, StandInCheck check, const Runtime& runtime) {
  // Two copies at once may each lose to every part of the other.
  constexpr int kMostTries = 64;
  if (std::ranges::none_of(records, &StepRecord::borrows)) return {};
  StandInWork work;
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (StandInUpdate(source, mirror, runtime).run(records, check, work)) return work;
  }
  fail(ErrorClass::conflict, "others changed {} at {} {} times in a row; try again", kStandInKey,
       mirror.location(), kMostTries);
}

void remove_stand_in(const Repository& repository) {
  const VersionedObject object = repository.get(kStandInKey, limits::kRootSize);
  if (object.state == VersionedObject::State::absent) return;
  repository.remove(kStandInKey);
  if (const std::optional<StandIn> stand_in = decode_if_intact(object)) {
    for (const NamedObject& named : stand_in->objects()) repository.remove(named.key);
  }
}

}  // namespace pulsepack

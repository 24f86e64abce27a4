#include "maintain/recoder.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "base/text.h"
#include "format/layout_pages.h"
#include "maintain/edge_builder.h"
#include "store/memory_store.h"

namespace pulsepack {
namespace {

// Keeps nothing.
class CandidateStore final : public MemoryStore {
 public:
  explicit CandidateStore(const CandidateSink& sink) : sink_(sink) {}
  void put(const std::string&, ByteView bytes) override { sink_(bytes); }

 private:
  const CandidateSink& sink_;
};

// A root holds its packs' keys, which the same attempt numbered either first of all or just before the root.
void offer_roots(Edge edge, const std::string& root_key, const CandidateSink& sink) {
  const std::string attempt = root_key.substr(0, root_key.rfind('-') + 1);
  std::uint64_t root_number = 0;
  std::from_chars(root_key.data() + attempt.size(), root_key.data() + root_key.size(), root_number);
  for (std::uint64_t number : {std::uint64_t{0}, root_number - edge.packs.size()}) {
    const auto renumber = [&](std::string& key) {
      key = fmt::format("{}{}{}", attempt, number, key.substr(key.find('.', key.rfind('-'))));
    };
    for (Pack& pack : edge.packs) {
      renumber(pack.key);
      if (pack.index.stored) renumber(pack.index.stored->key);
      ++number;
    }
    sink(encode_edge(edge));
  }
}

}  // namespace

Recoder::Recoder(const Audit& audit, const RepairOptions& options, const Runtime& runtime)
    : audit_(audit), encoding_(options.encoding), workers_(runtime) {
  for (const fs::path& path : options.checkpoints) {
    LocalCopy copy{std::make_unique<LocalCheckpoint>(path, options.input)};
    const Layout& layout = copy.checkpoint->layout();
    copy.items = visit_blocks(layout, all_items(layout), *copy.checkpoint, workers_, {"hashing"});
    const Digest digest = digests_of(layout, copy.items).checkpoint;
    const auto may_match = [&](const AuditedStep& step) {
      return !step.facts || step.facts->checkpoint_digest == digest;
    };
    if (std::ranges::none_of(audit.graph().steps, may_match)) {
      notify(runtime, fmt::format("{} is no step that the store keeps; `pulsepack verify --step N --against` "
                                  "shows how it differs from one",
                                  quote(path.native())));
    }
    local_.emplace(digest, std::move(copy));
  }
}

bool Recoder::has_local_copy(const AuditedStep& step) const {
  return step.facts && local_.contains(step.facts->checkpoint_digest);
}

bool Recoder::can_read(Serial serial) const {
  const AuditedStep* step = audit_.graph().find(serial);
  return serial == kNoBase || (step != nullptr && step->facts && (step->way_in || has_local_copy(*step)));
}

void Recoder::offer_pages(const CandidateSink& sink) const {
  for (const auto& [digest, copy] : local_) {
    const Layout& layout = copy.checkpoint->layout();
    std::ranges::for_each(encode_file_pages(layout.files()), sink);
    std::ranges::for_each(encode_tensor_pages(layout.tensors()), sink);
    std::ranges::for_each(encode_digest_pages(copy.items), sink);
  }
}

void Recoder::offer_edge(const AuditedStep& step, const EdgeRecord& record, const CandidateSink& sink) {
  CandidateStore candidates(sink);
  Attempt attempt(candidates, 0, workers_.runtime());
  EdgeWriter writer(attempt, kind_of(record), step.record.step);
  offer_roots(encode(step, record.base, writer), record.root.key, sink);
}

EdgeRecord Recoder::write_edge(const AuditedStep& step, Serial base, Attempt& attempt) {
  EdgeWriter writer(attempt, kind_of(EdgeRecord{base}), step.record.step);
  return writer.write_root(encode(step, base, writer), base);
}

StepContents Recoder::contents_of(const AuditedStep& step) const {
  return fetch_contents(audit_.view().store(), audit_.view().identity().run, step.record);
}

// `spans` maps the blocks of `layout` to those of the step, and must outlive the result.
std::unique_ptr<BlockSource> Recoder::open_blocks(const AuditedStep& step, const Layout& layout,
                                                  const Spans& spans) {
  const ManifestFacts& facts = step.facts.value();
  if (has_local_copy(step))
    return std::make_unique<MappedSource>(*local_.at(facts.checkpoint_digest).checkpoint, spans);
  return std::make_unique<Replay>(
      audit_.view().store(),
      ReplayInput{audit_.graph().path_to(step.record.serial), &layout, spans, facts.block_count},
      workers_.runtime());
}

Edge Recoder::encode(const AuditedStep& step, Serial base, EdgeWriter& writer) {
  const StepContents contents = contents_of(step);
  const Layout& layout = *contents.layout;
  const ItemSet kept = kept_items(layout, step.record);
  const Spans wanted = identity_spans(layout, kept);
  Edge edge{.target = contents.ref.sha256, .block_count = layout.block_count()};
  std::unique_ptr<BlockSource> base_blocks;
  if (const AuditedStep* base_step = audit_.graph().find(base)) {
    const std::shared_ptr<const Layout> base_layout = contents_of(*base_step).layout;
    edge.base = base_step->record.manifest.sha256;
    edge.base_block_count = base_layout->block_count();
    edge.spans = filter_spans(
        match_blocks(*base_layout, kept_items(*base_layout, base_step->record), layout),
        [&](std::uint64_t block, std::uint64_t) -> bool { return kept[layout.place_of(block).item]; });
    base_blocks = open_blocks(*base_step, layout, edge.spans);
  }
  const std::unique_ptr<BlockSource> target = open_blocks(step, layout, wanted);
  const EncodeResult encoded =
      encode_blocks({layout, kept, *target, edge.spans, base_blocks.get()}, encoding_, workers_,
                    [&](const CodedBlock& coded, ByteView payload) { writer.add(coded, payload); });
  for (const auto& [digest, copy] : local_) copy.checkpoint->check_unchanged();
  check_rebuilt(contents, kept, encoded.items);
  edge.packs = writer.finish_packs();
  return edge;
}

}  // namespace pulsepack

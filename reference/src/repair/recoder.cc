#include "repair/recoder.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/input_use.h"
#include "format/layout_pages.h"
#include "pipeline/replay.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// A root contains its packs' keys. Their numbers either start at 0 or end just before the root's, so both are
// tried.
void recode_roots(Edge edge, const std::string& root_key, const CandidateSink& sink) {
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
  InputUse use(options.input);
  const DigestScheme scheme = audit.view().chain().digest_scheme;
  for (const fs::path& path : options.checkpoints) {
    LocalCopy copy{std::make_unique<LocalCheckpoint>(path, options.input)};
    use.note(*copy.checkpoint);
    const Layout& layout = copy.checkpoint->layout();
    copy.items = hash_items(*copy.checkpoint, scheme, workers_);
    // The step may have been published with or without segments, so both kinds of file page are candidates.
    std::vector<FileEntry> cut = copy.checkpoint->files_with_segments(options.input.opaque);
    for (std::size_t i = 0; i < cut.size(); ++i) cut[i].plain_hash = copy.items[layout.item_of_file(i)].hash;
    copy.file_pages = encode_file_pages(layout.files());
    std::ranges::move(encode_file_pages(cut), std::back_inserter(copy.file_pages));
    const ContentDigest digest = digests_of(scheme, layout, copy.items).checkpoint;
    const auto may_match = [&](const AuditedStep& step) {
      return !step.facts || step.facts->checkpoint_digest == digest;
    };
    if (std::ranges::none_of(audit.graph().steps, may_match)) {
      notify(runtime, NoticeKind::unused,
             fmt::format("{} is no step that the store keeps", quote(path.native())),
             {Advice::verify_against});
    }
    local_.emplace(digest, std::move(copy));
  }
  use.report(runtime);
}

bool Recoder::has_local_copy(const AuditedStep& step) const {
  return step.facts && local_.contains(step.facts->checkpoint_digest);
}

bool Recoder::can_read(Serial serial) const {
  const AuditedStep* step = audit_.graph().find(serial);
  return serial == kNoBase ||
         (step != nullptr && step->facts && (step->incoming_edge || has_local_copy(*step)));
}

void Recoder::recode_pages(const CandidateSink& sink) const {
  for (const auto& [digest, copy] : local_) {
    const Layout& layout = copy.checkpoint->layout();
    std::ranges::for_each(copy.file_pages, sink);
    std::ranges::for_each(encode_tensor_pages(layout.tensors()), sink);
    // Stores from release 0.1.0 have full digest pages.
    for (const std::size_t entries : {digests_in_a_page(copy.items.size()), kMostDigestsInPage})
      std::ranges::for_each(encode_digest_pages(copy.items, entries), sink);
  }
}

void Recoder::recode_edge(const AuditedStep& step, const EdgeRecord& record, const CandidateSink& sink) {
  Attempt attempt(audit_.view().repository(), 0, workers_.runtime());
  attempt.start_dry_run(sink);
  recode_roots(write_edge(step, record.base, attempt).edge, record.root.key, sink);
}

StoredStep Recoder::open(const AuditedStep& step) const {
  return {step.record, fetch_contents(audit_.view().repository(), audit_.view().identity().run, step.record)};
}

Checkpoint* Recoder::local_copy(const AuditedStep& step) const {
  if (!has_local_copy(step)) return nullptr;
  LocalCheckpoint& copy = *local_.at(step.facts.value().checkpoint_digest).checkpoint;
  copy.cut_as(open(step).contents.layout->files());
  return &copy;
}

BuiltEdge Recoder::write_edge(const AuditedStep& step, Serial base, Attempt& attempt) {
  const StepGraph& graph = audit_.graph();
  std::optional<StoredStep> before;
  BaseBlocks base_blocks;
  if (const AuditedStep* base_step = graph.find(base)) {
    before = open(*base_step);
    base_blocks.local = local_copy(*base_step);
    if (base_blocks.local == nullptr) base_blocks.path = graph.path_to(base);
  }
  const StoredStep after = open(step);
  const Layout& layout = *after.contents.layout;
  std::optional<Replay> replay;
  Checkpoint* blocks = local_copy(step);
  if (blocks == nullptr) {
    blocks = &replay.emplace(audit_.view().repository(),
                             replay_input(graph.path_to(step.record.serial), layout, after.kept()),
                             workers_.runtime());
  }
  LocalStepSource source(*blocks, {layout, after.kept()}, encoding_, workers_);
  EdgeBuilder builder(attempt, after.contents.manifest, layout, after.kept(), before ? &*before : nullptr);
  builder.encode(source, base_blocks, workers_);
  return builder.finish(after.contents);
}

}  // namespace pulsepack

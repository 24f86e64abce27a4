#include "publish/run_history.h"

#include <algorithm>
#include <mutex>

#include "base/bytes.h"
#include "base/error_policy.h"
#include "base/sha256.h"
#include "chain/plain_hashes.h"
#include "chain/rebuild.h"
#include "pipeline/item_differences.h"
#include "repository/read_ahead.h"

namespace pulsepack {
namespace {

constexpr std::int64_t kSecond = 1'000'000'000;

std::uint64_t id_of(std::string_view text) {
  const Digest hash = sha256(bytes_of(text));
  return ByteReader(hash.bytes).take_le<std::uint64_t>() | 1;  // 0 means that there is none
}

// The hashes of the items whose files `counts` accepts.
std::set<Digest> hashes_of(const Layout& layout, std::span<const ItemDigest> items,
                           const std::function<bool(FileRole)>& counts) {
  std::vector<bool> counted;
  for (const FileEntry& file : layout.files()) counted.push_back(counts(role_of(file.path)));
  std::set<Digest> hashes;
  for (std::size_t item = 0; item < items.size(); ++item) {
    if (counted[layout.items()[item].file]) hashes.insert(plain_hash_of(layout, items, item));
  }
  return hashes;
}

std::set<Digest> all_hashes_of(const StepContents& contents) {
  return hashes_of(*contents.layout, contents.items, [](FileRole) { return true; });
}

// The checksums of the blocks that hold a model, without the pickles and the bytes around a container's
// tensors.
class ModelBlocks {
 public:
  ModelBlocks(const Layout& layout, FileRole model) : layout_(layout), items_(layout.items().size()) {
    for (std::size_t item = 0; item < items_.size(); ++item)
      items_[item] = role_of(layout.files()[layout.items()[item].file].path) == model;
  }

  const ItemSet& items() const { return items_; }
  bool has_containers() const {
    for (std::size_t file = 0; file < layout_.files().size(); ++file) {
      if (items_[layout_.item_of_file(file)] && !layout_.files()[file].segments.empty()) return true;
    }
    return false;
  }

  BlockPass pass() {
    return {"comparing", Verification::checksum, [this](const Block& block) {
              if (!holds_weights(block)) return;
              const std::scoped_lock lock(mutex_);
              checksums_[block.number] = block.checksum();
            }};
  }

  std::vector<std::uint64_t> in_order() const {
    std::vector<std::uint64_t> checksums;
    for (const auto& [block, checksum] : checksums_) checksums.push_back(checksum);
    return checksums;
  }

 private:
  bool holds_weights(const Block& block) const {
    const std::vector<Segment>& segments = layout_.files()[block.place.file].segments;
    if (segments.empty()) return true;
    const auto next = std::ranges::upper_bound(segments, block.place.file_offset, {}, &Segment::offset);
    if (next == segments.begin()) return false;
    const Segment& segment = *std::prev(next);
    const std::string_view text = text_of(block.bytes);
    const bool is_pickle = segment.size == text.size() && text.starts_with("\x80\x02") && text.ends_with('.');
    return block.place.file_offset < segment.offset + segment.size && !is_pickle;
  }

  const Layout& layout_;
  ItemSet items_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::uint64_t> checksums_;
};

}  // namespace

std::uint64_t folder_id_of(const fs::path& output_folder) {
  std::error_code ignored;
  return id_of(normal_path(fs::weakly_canonical(normal_path(output_folder), ignored)).native());
}

std::uint64_t series_id_of(const StepName& name) { return id_of(lineage_of(name.named_by.filename())); }

bool RunHistory::reload() {
  std::optional<ChainView> now = publisher_.steps().load_chain();
  if (now && view_ && now->hash() == view_->hash()) return false;
  view_ = std::move(now);
  rewound_at_.reset();
  const std::optional<StepContents>& own = publisher_.steps().last_published();
  if (own && !summaries_.contains(own->ref.sha256)) keep({.manifest = own->ref}, {.contents = own});
  return view_.has_value();
}

bool RunHistory::tolerate_damage(const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    if (!can_replace(Supplier::store, error) || publisher_.steps().chain().load().hash() != view_->hash())
      throw;
    return false;
  }
}

RunHistory::ManifestSummary RunHistory::summarize(const Manifest& manifest) {
  return {manifest.save,
          std::clamp<std::int64_t>(manifest.published_at, 0, INT64_MAX / kSecond - 1) * kSecond};
}

const RunHistory::ManifestSummary& RunHistory::summary_of(const StepRecord& record) {
  static constexpr ManifestSummary kUnreadable{};
  const auto fetch = [&] {
    summaries_[record.manifest.sha256] =
        summarize(fetch_manifest(view_->repository(), view_->identity().run, record));
  };
  if (!summaries_.contains(record.manifest.sha256) && !tolerate_damage(fetch)) return kUnreadable;
  return summaries_.at(record.manifest.sha256);
}

const StepContents& RunHistory::contents_of(const StepRecord& record) {
  if (const StepContents* kept = contents_if_fetched(record)) return *kept;
  keep(record, {.contents = fetch_contents(view_->repository(), view_->identity().run, record,
                                           contents_.empty() ? nullptr : &contents_.back())});
  return contents_.back();
}

const StepContents* RunHistory::contents_if_fetched(const StepRecord& record) const {
  const auto kept = std::ranges::find(contents_, record.manifest, &StepContents::ref);
  return kept != contents_.end() ? &*kept : nullptr;
}

void RunHistory::keep(const StepRecord& record, FetchedAhead fetched) {
  constexpr std::size_t kMostKept = 4 + kMostStepsAhead;
  if (fetched.contents) fetched.summary = summarize(fetched.contents->manifest);
  if (fetched.summary) summaries_.emplace(record.manifest.sha256, *fetched.summary);
  if (fetched.contents) contents_.push_back(std::move(*fetched.contents));
  if (contents_.size() > kMostKept) contents_.pop_front();
}

RunHistory::FetchedAhead RunHistory::fetch_ahead(const StepRecord& record, bool of_checkpoints) const {
  const Repository& repository = view_->repository();
  const RunId& run = view_->identity().run;
  FetchedAhead fetched;
  if (contents_if_fetched(record) != nullptr) return fetched;
  try_ahead([&] {
    if (!of_checkpoints) {
      const auto known = summaries_.find(record.manifest.sha256);
      fetched.summary =
          known != summaries_.end() ? known->second : summarize(fetch_manifest(repository, run, record));
      if (fetched.summary->note.series != 0) return;
    }
    fetched.contents =
        fetch_contents(repository, run, record, contents_.empty() ? nullptr : &contents_.back());
  });
  return fetched;
}

void RunHistory::read_ahead(std::span<const Step> steps) {
  std::vector<StepRecord> records;
  for (const Step step : steps) {
    std::optional<StepRecord> record;
    try_ahead([&] { record = find_live(step); });
    if (!record || contents_if_fetched(*record) != nullptr) break;
    records.push_back(std::move(*record));
  }
  // The first step that is fetched brings the layout for all.
  if (records.size() < 2 || contents_.empty()) return;
  std::vector<FetchedAhead> fetched(records.size());
  ThreadPool(view_->repository().parallelism()).for_each(records.size(), [&](unsigned, std::uint64_t i) {
    fetched[i] = fetch_ahead(records[i], true);
  });
  for (std::size_t i = 0; i < records.size(); ++i) keep(records[i], std::move(fetched[i]));
}

std::int64_t RunHistory::time_of(const StepRecord& record) {
  const ManifestSummary& summary = summary_of(record);
  return summary.note.saved_at != 0 ? summary.note.saved_at : summary.published_at;
}

std::int64_t RunHistory::rewound_at() {
  if (!rewound_at_) rewound_at_ = view_ ? find_time_of_rewind() : 0;
  return *rewound_at_;
}

std::int64_t RunHistory::find_time_of_rewind() {
  const StepRecord& head = view_->head();
  if (const SaveNote note = note_of(head); note.saved_at != 0) return note.rewound_at;
  // The head did not come from a folder, so take the time of the first step after the latest abandoned one.
  StepRecord first = head;
  const auto abandoned = view_->search([&](const StepRecord& record) {
    if (!record.abandoned) first = record;
    return record.abandoned;
  });
  const std::optional<StepRange>& pruned = view_->chain().pruned;
  return abandoned ? time_of(first) : pruned && pruned->highest > head.step ? time_of(head) : 0;
}

std::set<std::uint64_t> RunHistory::recent_folders() {
  constexpr int kMostSteps = 8;
  std::set<std::uint64_t> folders;
  int seen = 0;
  if (view_) {
    view_->search([&](const StepRecord& record) {
      folders.insert(note_of(record).output_folder);
      return ++seen == kMostSteps;
    });
  }
  folders.erase(0);
  return folders;
}

std::shared_ptr<const Layout> RunHistory::layout_of(const StepRecord& record) {
  std::shared_ptr<const Layout> layout;
  tolerate_damage([&] { layout = contents_of(record).layout; });
  return layout;
}

std::vector<StepRecord> RunHistory::checkpoints_before(Step step) {
  std::vector<StepRecord> whole;
  for (int seen = 0; view_ && seen < 3 && whole.size() < 2 && step > Step{0};) {
    const std::optional<StepRecord> record = view_->find_at_most(Step{number_of(step) - 1});
    if (!record) break;
    const SaveNote note = note_of(*record);
    if (note.counts_as_checkpoint()) whole.push_back(*record);
    if (!note.is_final) ++seen;
    step = record->step;
  }
  return whole;
}

const HashedSave& RunHistory::hashed(TrackedSave& tracked, const Layout& step) {
  if (tracked.hashed) return *tracked.hashed;
  const std::unique_ptr<LocalCheckpoint> local = publisher_.open(tracked.save);
  std::vector<FileEntry> files = local->layout().files();
  // By size if the path is new, since a trainer also saves the same file under other names.
  std::map<std::uint64_t, const FileEntry*> by_size;
  for (const FileEntry& stored : step.files()) {
    if (!stored.segments.empty()) by_size.emplace(stored.own_size, &stored);
  }
  for (FileEntry& file : files) {
    const auto like = by_size.find(file.own_size);
    if (like == by_size.end() || file.kind != FileKind::opaque) continue;
    const std::optional<std::uint32_t> same = step.find_file(file.path);
    const bool has_same = same && step.files()[*same].own_size == file.own_size;
    file.segments = has_same ? step.files()[*same].segments : like->second->segments;
  }
  local->cut_as(files);
  const Layout& layout = local->layout();
  const DigestTable found = run_pass({layout, all_items(layout)}, *local, publisher_.steps().workers(),
                                     {.activity = "hashing", .scheme = view_.value().chain().digest_scheme});
  local->check_unchanged();
  return tracked.hashed.emplace(HashedSave{found.with_plain_hashes(layout), found.item_digests(layout)});
}

bool RunHistory::are_matches_true(const StepRecord& record, const HashedSave& save) {
  return are_plain_matches_true(view_.value(), record, contents_of(record), save.layout, save.items,
                                publisher_.steps().workers());
}

SaveDiff RunHistory::compare(const StepRecord& record, TrackedSave& tracked) {
  const StepContents& contents = contents_of(record);
  const HashedSave& save = hashed(tracked, *contents.layout);
  const auto& [layout, items] = save;
  const Digests digests = digests_of(contents.scheme(), layout, items);
  SaveDiff diff;
  diff.has_other_weights = !are_matches_true(record, save);
  if (digests == contents.manifest.digests) return diff;
  const FileRole model = tracked.save.model_role();
  std::set<std::string> lost_kinds;
  bool has_gained_model = false;
  for (const ItemDifference& difference : item_differences(contents, record, layout, items)) {
    if (difference.kind == ItemDifference::Kind::pruned) continue;
    const FileRole role = role_of(difference.file);
    const std::optional<std::uint32_t> here = layout.find_file(difference.file);
    if (!here) {
      diff.has_lost_files = true;
      if (role == model) lost_kinds.insert(series_of(difference.file));
    } else if (role == FileRole::log) {
      diff.has_other_logs = true;
    } else if (!contents.layout->find_file(difference.file)) {
      const bool is_setting =
          role == FileRole::setting || layout.files()[*here].kind == FileKind::empty_directory;
      (is_setting ? diff.has_gained_settings : diff.has_gained_data) = true;
      has_gained_model = has_gained_model || role == model;
    } else {
      const bool is_header_only = layout.files()[*here].kind == FileKind::safetensors &&
                                  digests.weights == contents.manifest.digests.weights;
      (role == model && !is_header_only ? diff.has_other_weights : diff.has_changed_files) = true;
    }
  }
  // The weights file was renamed, as happens when its name has a metric or a version in it.
  if (!lost_kinds.empty() && has_gained_model && !has_weights_of(record, tracked)) {
    const bool may_be_resharded = !layout.tensors().empty() && !contents.layout->tensors().empty();
    diff.has_other_weights = true;
    diff.is_other_kind =
        !may_be_resharded && std::ranges::none_of(layout.files(), [&](const FileEntry& file) {
          return lost_kinds.contains(series_of(file.path));
        });
  }
  return diff;
}

bool RunHistory::was_dropped(Step step) {
  if (!view_) return false;
  const std::optional<StepRange>& pruned = view_->chain().pruned;
  return (pruned && step <= pruned->highest) || find_abandoned(step);
}

bool RunHistory::looks_stored(const TrainerSave& save, const StepRecord& record) {
  const ManifestSummary summary = summary_of(record);
  const std::shared_ptr<const Layout> layout =
      summary.note.saved_at == save.saved_at() ? layout_of(record) : nullptr;
  return layout && !summary.note.in_doubt && std::ranges::all_of(save.files(), [&](const auto& file) {
           const std::optional<std::uint32_t> stored = layout->find_file(file.first);
           return stored && layout->file_size(*stored) == file.second.status.size &&
                  file.second.status.modified_ns < summary.published_at;
         });
}

std::optional<StepRecord> RunHistory::find_abandoned(Step step, TrackedSave* with_weights_of) {
  return view_->search(
      [&](const StepRecord& record) {
        return record.abandoned && record.step == step && !note_of(record).is_final &&
               (with_weights_of == nullptr || !compare(record, *with_weights_of).has_other_weights);
      },
      [&](const ChainPageRef& page) {
        return page.bounds.lowest_step <= step && step <= page.bounds.highest_step;
      });
}

// A trainer that goes back leaves its later checkpoints on the disk. Those must not be published again.
std::optional<std::string> RunHistory::left_behind_because(TrackedSave& tracked, Step step,
                                                           bool has_original_times) {
  const std::int64_t saved_at = tracked.save.saved_at();
  const StepRecord& head = view_->head();
  const std::string how_to_add = "; to add it, publish it by itself";
  const std::optional<StepRecord> abandoned = find_abandoned(step, &tracked);
  const bool is_saved_again =
      abandoned && has_original_times &&
      saved_at > time_of(*abandoned) + (note_of(*abandoned).saved_at == 0 ? kSecond : 0);
  const bool is_older = saved_at < rewound_at() && (step > head.step || find_abandoned(step));
  if ((abandoned && !is_saved_again) || is_older) return "it is from before the run was rewound" + how_to_add;
  const std::optional<StepRange>& pruned = view_->chain().pruned;
  if (!pruned || step < pruned->lowest || step > pruned->highest) return std::nullopt;
  if (has_original_times && (step > head.step || saved_at > time_of(head))) return std::nullopt;
  return fmt::format("steps from {} to {} were pruned, and it may be one of them{}",
                     number_of(pruned->lowest), number_of(pruned->highest), how_to_add);
}

StepMatch RunHistory::match_step(TrackedSave& tracked, Step step, bool has_original_times) {
  if (const std::optional<StepRecord> record = find_live(step)) return {record, compare(*record, tracked)};
  if (!view_ || tracked.is_named) return {};
  return {.left_behind = left_behind_because(tracked, step, has_original_times)};
}

bool RunHistory::has_weights_of(const StepRecord& record, TrackedSave& tracked) {
  if (!layout_of(record)) return false;
  const HashedSave& save = hashed(tracked, *contents_of(record).layout);
  const FileRole model = tracked.save.model_role();
  return std::ranges::includes(
             all_hashes_of(contents_of(record)),
             hashes_of(save.layout, save.items, [&](FileRole role) { return role == model; })) &&
         are_matches_true(record, save);
}

bool RunHistory::has_same_tensors(const StepRecord& record, const TrainerSave& save) {
  const StepContents& contents = contents_of(record);
  ModelBlocks stored(*contents.layout, save.model_role());
  const ItemSet kept = kept_items(*contents.layout, record);
  if (!stored.has_containers() || !std::ranges::equal(stored.items(), kept, std::less_equal<bool>()))
    return false;
  const std::unique_ptr<LocalCheckpoint> local = publisher_.open(save);
  local->cut_as(local->files_with_segments(publisher_.input().opaque));
  ModelBlocks found(local->layout(), save.model_role());
  Workers& workers = publisher_.steps().workers();
  run_pass({local->layout(), found.items()}, *local, workers, found.pass());
  rebuild_step(*view_, {record.serial, &contents, stored.items(), stored.pass()}, workers);
  return found.in_order() == stored.in_order();
}

std::optional<RunHistory::StepWithWeights> RunHistory::find_step_with_weights(TrackedSave& tracked,
                                                                              bool among_checkpoints) {
  if (!view_) return std::nullopt;
  std::optional<StepRecord> record;
  const auto fetch = [&](const StepRecord& candidate) { return fetch_ahead(candidate, among_checkpoints); };
  ReadAhead<FetchedAhead> steps(
      view_->repository(), fetch, [&](const StepRecord& candidate, FetchedAhead fetched) {
        keep(candidate, std::move(fetched));
        if ((among_checkpoints || note_of(candidate).series == 0) && has_weights_of(candidate, tracked))
          record = candidate;
        return record.has_value();
      });
  view_->search([&](const StepRecord& candidate) { return steps.add(candidate); });
  steps.finish();
  if (!record) return std::nullopt;
  const auto& [layout, items] = hashed(tracked, *contents_of(*record).layout);
  return StepWithWeights{
      *record,
      std::ranges::includes(all_hashes_of(contents_of(*record)),
                            hashes_of(layout, items, [](FileRole role) { return role != FileRole::log; }))};
}

}  // namespace pulsepack

#include "trainers/commit_markers.h"

#include <algorithm>
#include <set>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"
#include "trainers/step_name.h"

namespace pulsepack {
namespace {

// DeepSpeed, Megatron and verl name the last whole step in a file beside the steps' folders.
struct Tracker {
  fs::path file;
  std::uint64_t last_whole = 0;
  std::uint64_t own = 0;  // the step of the save in question
};

std::optional<Tracker> find_tracker(const fs::path& path) {
  static const Pattern step_folder(R"((?:global_step_?|^iter_)(\d{1,18})$)");
  static const Pattern last_whole(R"(^\D*(\d{1,18})\s*$)");
  fs::path folder = normal_path(path);
  for (int level = 0; level < 3; ++level, folder = folder.parent_path()) {
    const std::optional<std::string> own = step_folder.group_in(folder.filename().native());
    if (!own) continue;
    for (const char* tracker : {"latest_checkpointed_iteration.txt", "latest"}) {
      const fs::path file = folder.parent_path() / tracker;
      if (const std::optional<std::string> last = last_whole.group_in(start_of_file(file, 64)))
        return Tracker{file, std::stoull(*last), std::stoull(*own)};
      // A trainer that was killed as it wrote the file leaves it empty, and then no step counts as whole.
      if (const std::optional<FileStatus> status = status_of(file);
          status && status->is_regular && status->size == 0)
        return Tracker{file, 0, std::stoull(*own)};
    }
  }
  return std::nullopt;
}

std::optional<std::uint64_t> trainer_step_of(const fs::path& folder) {
  static const Pattern name_form(R"(^checkpoint-(\d{1,18})$)");
  const std::optional<std::string> digits = name_form.group_in(folder.filename().native());
  return digits ? std::optional(std::stoull(*digits)) : std::nullopt;
}

std::uint64_t lowest_trainer_step_in(const fs::path& folder) {
  std::uint64_t lowest = UINT64_MAX;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    const std::uint64_t step = trainer_step_of(entry->path()).value_or(lowest);
    if (step < lowest && is_present(entry->path() / kTrainerState)) lowest = step;
  }
  return lowest;
}

// Python writes NaN into JSON, so this does not parse the file.
bool is_cut_json(const TrainerSave::SavedFile& file) {
  static const Pattern string(R"("(\\.|[^"\\])*")");
  constexpr std::uint64_t kLargestChecked = 256 * kMiB;
  if (file.status.size > kLargestChecked) return false;
  const std::string text = string.removed_from(start_of_file(file.location, kLargestChecked));
  return file.status.size == 0 || std::ranges::count(text, '{') > std::ranges::count(text, '}');
}

std::optional<UnfinishedSign> unfinished_trainer_checkpoint(const TrainerSave& save, bool had_trainer_state) {
  static const Pattern state("^(optimizer|global_step|rng_state)");
  const fs::path folder = normal_path(save.place().path);
  const std::optional<std::uint64_t> step = trainer_step_of(folder);
  if (const auto marker = save.files().find(std::string(kTrainerState)); marker != save.files().end()) {
    if (!is_cut_json(marker->second)) return std::nullopt;
    return UnfinishedSign{marker->first, "its 'trainer_state.json' is cut off"};
  }
  if (!step) return std::nullopt;
  // save_model() writes neither trainer_state.json nor an optimizer, so only an optimizer calls for the
  // marker.
  const bool began_state =
      save.files().contains("training_args.bin") &&
      std::ranges::any_of(save.files(), [](const auto& file) { return state.is_in(file.first); });
  if (!began_state && !had_trainer_state) return std::nullopt;
  return UnfinishedSign{std::string(kTrainerState),
                        "it lacks 'trainer_state.json', which the Trainer writes last"};
}

std::optional<UnfinishedSign> unfinished_distributed_checkpoint(const TrainerSave& save) {
  static const Pattern rank_file(R"(^(__\d+)_\d+\.distcp$)");
  static const Pattern uncommitted(R"("commit_timestamp_nsecs"\s*:\s*null)");
  for (const auto& [path, file] : save.files()) {
    const std::string name(last_component(path));
    const std::string folder = path.substr(0, path.size() - name.size());
    if (const std::optional<std::string> rank = rank_file.group_in(name);
        rank && !save.files().contains(folder + ".metadata") &&
        !save.files().contains(folder + *rank + ".metadata")) {
      return UnfinishedSign{folder + ".metadata", fmt::format("it lacks {}, which PyTorch writes last",
                                                              quote(folder + ".metadata"))};
    }
    if (path.find(".orbax-checkpoint-tmp") != std::string::npos ||
        (name == "_CHECKPOINT_METADATA" &&
         (is_cut_json(file) || uncommitted.is_in(start_of_file(file.location, 4 * kKiB))))) {
      return UnfinishedSign{path, fmt::format("{} shows that Orbax has not committed it", quote(path))};
    }
  }
  return std::nullopt;
}

std::optional<UnfinishedSign> absent_rank(const TrainerSave& save) {
  static const Pattern world_size(R"(_world_size_(\d{1,6})_rank_\d+\.pt$)");
  // Megatron makes each rank's folder before it writes there.
  for (const std::string& folder : save.empty_folders()) {
    if (last_component(folder).starts_with("mp_rank_"))
      return UnfinishedSign{folder, fmt::format("{} is empty", quote(folder))};
  }
  std::set<std::string> checked;
  for (const auto& [path, file] : save.files()) {
    const std::optional<std::string> ranks = world_size.group_in(path);
    const std::string prefix = path.substr(0, path.rfind('_') + 1);
    if (!ranks || !checked.insert(prefix).second) continue;
    for (unsigned rank = 0; rank < std::stoul(*ranks); ++rank) {
      const std::string name = fmt::format("{}{}.pt", prefix, rank);
      if (!save.files().contains(name)) return UnfinishedSign{name, fmt::format("it lacks {}", quote(name))};
    }
  }
  return std::nullopt;
}

// TensorFlow writes NAME.index after NAME.data-00000-of-00001.
std::optional<UnfinishedSign> absent_tensorflow_index(const TrainerSave& save) {
  static const Pattern data_file(R"(^(.*)\.data-\d+-of-\d+$)");
  for (const auto& [path, file] : save.files()) {
    const std::optional<std::string> prefix = data_file.group_in(path);
    if (prefix && !save.files().contains(*prefix + ".index")) {
      return UnfinishedSign{*prefix + ".index", fmt::format("it lacks {}, which TensorFlow writes last",
                                                            quote(*prefix + ".index"))};
    }
  }
  return std::nullopt;
}

std::optional<UnfinishedSign> lagging_tracker(const TrainerSave& save) {
  const std::optional<Tracker> tracker = find_tracker(save.place().path);
  // A tracker that was written after this save, with an earlier step, comes from a restart and proves
  // nothing.
  if (!tracker || tracker->last_whole >= tracker->own || modified_at(tracker->file) > save.saved_at())
    return std::nullopt;
  return UnfinishedSign{tracker->file.filename(),
                        fmt::format("{} does not name it yet", quote(tracker->file.native()))};
}

// NeMo keeps a file beside the checkpoint for as long as it writes.
std::optional<UnfinishedSign> unfinished_nemo_checkpoint(const TrainerSave& save) {
  const fs::path path = normal_path(save.place().parts().front());
  const std::string name =
      (path.extension() == ".ckpt" ? path.stem() : path.filename()).native() + "-unfinished";
  if (!is_present(path.parent_path() / name)) return std::nullopt;
  return UnfinishedSign{name, fmt::format("{} lies beside it", quote(name))};
}

}  // namespace

bool TrainerFolders::follows_trainer_checkpoint(const TrainerSave& save) {
  const fs::path path = normal_path(save.place().path);
  const std::optional<std::uint64_t> step = trainer_step_of(path);
  if (!step || save.files().contains(std::string(kTrainerState))) return false;
  const auto [lowest, is_new] = lowest_steps_.try_emplace(path.parent_path());
  if (is_new) lowest->second = lowest_trainer_step_in(path.parent_path());
  return lowest->second < *step;
}

std::string start_of_file(const fs::path& path, std::uint64_t most) {
  const std::optional<FileStatus> status = status_of(path);
  const std::optional<File> file = status && status->is_regular ? File::open_if_exists(path) : std::nullopt;
  if (!file) return {};
  Bytes start(std::min(most, status->size));
  start.resize(file->read_some_at(0, start));
  return {start.begin(), start.end()};
}

std::vector<UnfinishedSign> unfinished_signs(const TrainerSave& save, bool had_trainer_state) {
  std::vector<UnfinishedSign> signs;
  const auto add = [&](std::optional<UnfinishedSign> sign) {
    if (sign) signs.push_back(std::move(*sign));
  };
  // One file that is named by itself does not claim to be the whole set.
  if (is_folder(save.place().path)) {
    add(unfinished_trainer_checkpoint(save, had_trainer_state));
    add(unfinished_distributed_checkpoint(save));
    add(absent_rank(save));
    add(absent_tensorflow_index(save));
  }
  add(lagging_tracker(save));
  add(unfinished_nemo_checkpoint(save));
  return signs;
}

std::optional<std::string> unfinished_because(const TrainerSave& save, bool had_trainer_state,
                                              std::span<const std::string> exclude) {
  const std::string name = normal_path(save.place().parts().front()).filename();
  if (name.starts_with("tmp-checkpoint-") || name.find(".orbax-checkpoint-tmp") != std::string::npos)
    return "it still has its temporary name";
  for (const UnfinishedSign& sign : unfinished_signs(save, had_trainer_state)) {
    if (!path_matches(exclude, sign.file)) return sign.reason;
  }
  return std::nullopt;
}

std::optional<fs::path> commit_marker(const TrainerSave& save) {
  if (!save.place().only.empty()) return std::nullopt;
  for (const std::string_view marker : {kTrainerState, {"commit_success.txt"}, {"_CHECKPOINT_METADATA"}}) {
    if (save.files().contains(std::string(marker))) return save.place().path / marker;
  }
  // A tracker that names a later step does not prove that this save was ever finished.
  const std::optional<Tracker> tracker = find_tracker(save.place().path);
  return tracker && tracker->last_whole == tracker->own ? std::optional(tracker->file) : std::nullopt;
}

std::optional<fs::path> tracker_of(const TrainerSave& save) {
  const std::optional<Tracker> tracker = find_tracker(save.place().path);
  return tracker ? std::optional(tracker->file) : std::nullopt;
}

std::optional<std::string> newer_than_marker(const TrainerSave& save, const std::optional<fs::path>& marker,
                                             std::chrono::nanoseconds by_more_than) {
  for (const auto& [name, file] : save.files()) {
    // Older Trainers write the state of the random generators after their marker.
    if ((file.role != FileRole::weights && file.role != FileRole::state) || name.starts_with("rng_state"))
      continue;
    const std::optional<fs::path> later =
        name.ends_with(".distcp") && !marker ? file.location.parent_path() / ".metadata" : marker;
    if (later && status_of(*later) && file.status.modified_ns - by_more_than.count() > modified_at(*later)) {
      return fmt::format("{} is newer than {}, so it may be a mixture of two saves", quote(name),
                         quote(later->filename().native()));
    }
  }
  return std::nullopt;
}

}  // namespace pulsepack

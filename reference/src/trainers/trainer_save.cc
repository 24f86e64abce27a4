#include "trainers/trainer_save.h"

#include <algorithm>
#include <regex>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"
#include "trainers/step_name.h"

namespace pulsepack {
namespace {

constexpr std::string_view kTrainerState = "trainer_state.json";

bool ends_with_any(std::string_view path, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return path.ends_with(ending); });
}

// The start of a marker. Empty if it is not there.
std::string start_of_file(const fs::path& path) {
  const std::optional<FileStatus> status = status_of(path);
  const std::optional<File> file = status && status->is_regular ? File::open_if_exists(path) : std::nullopt;
  Bytes start(4 * kKiB);
  start.resize(file ? file->read_some_at(0, start) : 0);
  return {start.begin(), start.end()};
}

// DeepSpeed, Megatron and verl name the last whole step in a file beside the steps' folders.
struct Tracker {
  fs::path file;
  std::uint64_t last_whole = 0;
  std::uint64_t own = 0;
};

std::optional<Tracker> find_tracker(const fs::path& path) {
  static const std::regex step_folder(R"((?:global_step_?|iter_)(\d{1,18}))");
  static const std::regex last_whole(R"(^\W*(?:global_step_?)?(\d{1,18})\s*$)");
  fs::path folder = normal_path(path);
  for (int level = 0; level < 3; ++level, folder = folder.parent_path()) {
    const std::string name = folder.filename();
    std::smatch own;
    if (!std::regex_match(name, own, step_folder)) continue;
    for (const char* tracker : {"latest_checkpointed_iteration.txt", "latest"}) {
      const fs::path file = folder.parent_path() / tracker;
      const std::string text = start_of_file(file).substr(0, 64);
      if (std::smatch last; std::regex_search(text, last, last_whole))
        return Tracker{file, std::stoull(last[1]), std::stoull(own[1])};
    }
  }
  return std::nullopt;
}

bool follows_trainer_checkpoint(const fs::path& folder, std::uint64_t step) {
  static const std::regex name_form(R"(checkpoint-(\d{1,18}))");
  std::error_code error;
  for (fs::directory_iterator entry(folder.parent_path(), error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code ignored;
    if (std::smatch match; std::regex_match(name, match, name_form) && std::stoull(match[1]) < step &&
                           fs::exists(entry->path() / kTrainerState, ignored)) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool is_temporary_name(std::string_view name) {
  return name.starts_with('.') || name.starts_with("tmp") || name.find(".tmp") != std::string_view::npos ||
         name.find(".orbax-checkpoint-tmp") != std::string_view::npos ||
         ends_with_any(name, {"-tmp", "_tmp", ".part", ".partial", ".incomplete", "-unfinished"});
}

bool is_report_name(std::string_view path) {
  return ends_with_any(path, {".json", ".jsonl", ".txt", ".log", ".out", ".csv", ".tsv", ".md", ".yaml",
                              ".yml", ".html", ".png", ".jpg", ".svg", ".pdf"}) ||
         path.find(".tfevents.") != std::string_view::npos;
}

// `file` is what to name with --exclude to go on all the same.
struct TrainerSave::Absence {
  std::string file;
  std::string reason;
};

TrainerSave::TrainerSave(const fs::path& path, std::span<const ScannedEntry> entries) : path_(path) {
  for (const ScannedEntry& entry : entries) {
    // A backup by hard link changes nothing.
    if (entry.status.is_regular) (files_[entry.path] = entry.status).links = 0;
  }
}

TrainerSave TrainerSave::scan(const fs::path& path, std::span<const std::string> exclude) {
  std::error_code ignored;
  return {path,
          fs::is_directory(path, ignored) ? scan_directory(path, exclude) : std::vector{scan_file(path)}};
}

std::vector<std::string> TrainerSave::names() const {
  std::vector<std::string> names;
  names.reserve(files_.size());
  for (const auto& file : files_) names.push_back(file.first);
  return names;
}

std::int64_t TrainerSave::saved_at() const {
  const bool weights_only = has_weights();
  std::int64_t latest = 0;
  for (const auto& [name, status] : files_) {
    if (!weights_only || is_weights_name(name)) latest = std::max(latest, status.modified_ns);
  }
  return latest;
}

bool TrainerSave::has_weights() const {
  return std::ranges::any_of(files_, [](const auto& file) { return is_weights_name(file.first); });
}

bool TrainerSave::has_only_reports() const {
  return std::ranges::all_of(files_, [](const auto& file) { return is_report_name(file.first); });
}

std::optional<TrainerSave::Absence> TrainerSave::unfinished_trainer_checkpoint() const {
  static const std::regex name_form(R"(checkpoint-(\d{1,18}))");
  const fs::path folder = normal_path(path_);
  const std::string name = folder.filename();
  std::smatch match;
  if (!std::regex_match(name, match, name_form) || files_.contains(std::string(kTrainerState)))
    return std::nullopt;
  // save_model() writes no state, but then no optimizer either.
  const bool began_state =
      files_.contains("training_args.bin") && std::ranges::any_of(files_, [](const auto& file) {
        return file.first.starts_with("optimizer") || file.first.starts_with("global_step") ||
               file.first.starts_with("rng_state");
      });
  if (!began_state && !follows_trainer_checkpoint(folder, std::stoull(match[1]))) return std::nullopt;
  return Absence{std::string(kTrainerState), "it lacks 'trainer_state.json', which the Trainer writes last"};
}

std::optional<TrainerSave::Absence> TrainerSave::unfinished_distributed_checkpoint() const {
  static const std::regex rank_file(R"((__\d+)_\d+\.distcp)");
  static const std::regex uncommitted(R"("commit_timestamp_nsecs"\s*:\s*null)");
  std::error_code ignored;
  if (!fs::is_directory(path_, ignored)) return std::nullopt;
  for (const auto& [path, status] : files_) {
    const std::string name(last_component(path));
    const std::string folder = path.substr(0, path.size() - name.size());
    if (std::smatch rank; std::regex_match(name, rank, rank_file) && !files_.contains(folder + ".metadata") &&
                          !files_.contains(folder + rank.str(1) + ".metadata")) {
      return Absence{folder + ".metadata",
                     fmt::format("it lacks {}, which PyTorch writes last", quote(folder + ".metadata"))};
    }
    if (path.find(".orbax-checkpoint-tmp") != std::string::npos ||
        (name == "_CHECKPOINT_METADATA" && std::regex_search(start_of_file(path_ / path), uncommitted))) {
      return Absence{path, fmt::format("{} shows that Orbax has not committed it", quote(path))};
    }
  }
  return std::nullopt;
}

std::optional<TrainerSave::Absence> TrainerSave::absent_rank() const {
  static const std::regex first_part(R"(_world_size_(\d{1,6})_rank_(?=\d+\.pt$))");
  std::error_code ignored;
  if (!fs::is_directory(path_, ignored)) return std::nullopt;
  std::set<std::string> checked;
  for (const auto& [path, status] : files_) {
    std::smatch match;
    if (!std::regex_search(path, match, first_part)) continue;
    const std::string prefix = path.substr(0, match.position() + match.length());
    if (!checked.insert(prefix).second) continue;
    for (unsigned rank = 0; rank < std::stoul(match[1]); ++rank) {
      const std::string file = fmt::format("{}{}.pt", prefix, rank);
      if (!files_.contains(file)) return Absence{file, fmt::format("it lacks {}", quote(file))};
    }
  }
  return std::nullopt;
}

std::optional<TrainerSave::Absence> TrainerSave::lagging_tracker() const {
  const std::optional<Tracker> tracker = find_tracker(path_);
  // A tracker that went back later belongs to a restart, and says nothing about this save.
  if (!tracker || tracker->last_whole >= tracker->own ||
      status_of(tracker->file).value_or(FileStatus{}).modified_ns > saved_at()) {
    return std::nullopt;
  }
  return Absence{tracker->file.filename(),
                 fmt::format("{} still names step {}", quote(tracker->file.native()), tracker->last_whole)};
}

std::optional<std::string> TrainerSave::unfinished_because(std::span<const std::string> exclude) const {
  const fs::path normal = normal_path(path_);
  const std::string name = normal.filename();
  if (name.starts_with("tmp-checkpoint-") || name.find(".orbax-checkpoint-tmp") != std::string::npos)
    return "it still has its temporary name";
  // NeMo keeps a file beside the checkpoint for as long as it writes.
  const std::string beside = (name.ends_with(".ckpt") ? normal.stem().native() : name) + "-unfinished";
  std::error_code ignored;
  std::optional<Absence> marked;
  if (fs::exists(normal.parent_path() / beside, ignored))
    marked = Absence{beside, fmt::format("{} lies beside it", quote(beside))};
  for (const std::optional<Absence>& absence :
       {marked, unfinished_trainer_checkpoint(), unfinished_distributed_checkpoint(), absent_rank(),
        lagging_tracker()}) {
    if (absence && !path_matches(exclude, absence->file))
      return fmt::format("{} (--exclude {} waives that)", absence->reason, quote(absence->file));
  }
  return std::nullopt;
}

std::optional<fs::path> TrainerSave::commit_marker() const {
  if (files_.contains(std::string(kTrainerState))) return path_ / kTrainerState;
  if (const std::optional<Tracker> tracker = find_tracker(path_)) return tracker->file;
  for (const char* marker : {".metadata", "commit_success.txt"}) {
    if (files_.contains(marker)) return path_ / marker;
  }
  return std::nullopt;
}

std::optional<std::string> TrainerSave::newer_than(const fs::path& marker) const {
  const std::int64_t marked = status_of(marker).value_or(FileStatus{}).modified_ns;
  for (const auto& [name, status] : files_) {
    // Older Trainers write the state of the random generators after their marker.
    if (is_weights_name(name) && !name.starts_with("rng_state") && status.modified_ns > marked) return name;
  }
  return std::nullopt;
}

std::optional<std::string> fewer_rank_files(std::span<const std::string> before,
                                            std::span<const std::string> now) {
  static const std::regex per_rank(R"(rank[-_]?\d|(^|/)(__\d+_\d+\.distcp$|shard-\d+-|rng_state_\d))");
  std::map<std::string, std::size_t> counts;
  for (const std::string& path : now) ++counts[without_digits(path)];
  std::map<std::string, std::vector<std::string_view>> kinds;
  for (const std::string& path : before) {
    if (std::regex_search(path, per_rank)) kinds[without_digits(path)].push_back(path);
  }
  for (const auto& [kind, paths] : kinds) {
    if (const std::size_t count = counts[kind]; count != 0 && count < paths.size())
      return fmt::format("{} of the {} files like {}", count, paths.size(), quote(paths.front()));
  }
  return std::nullopt;
}

}  // namespace pulsepack

#include "trainers/output_folder.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "format/layout.h"
#include "trainers/trainer_save.h"

namespace pulsepack {
namespace {

struct Candidate {
  fs::path path;
  StepName name;
  bool has_weights = false;

  // A folder may hold several series, such as checkpoint-N and checkpoint-N-merged. The plainest counts.
  int rank() const { return (has_weights ? 4 : 0) + (name.is_labelled ? 2 : 0) + (name.is_suffixed ? 0 : 1); }
};

// Gives up after a while, as it may be looking at a dataset.
bool shows_weights(const fs::path& path) {
  constexpr int kMostEntries = 2000;
  std::error_code error;
  if (!fs::is_directory(path, error)) return is_weights_name(path.native());
  fs::recursive_directory_iterator entry(path, fs::directory_options::follow_directory_symlink, error);
  for (int seen = 0; !error && entry != fs::end(entry) && seen < kMostEntries;
       entry.increment(error), ++seen) {
    if (is_weights_name(entry->path().native())) return true;
  }
  return false;
}

std::vector<Candidate> list_candidates(const fs::path& folder, const StepNames& names,
                                       std::span<const std::string> exclude, OutputFolder& listing) {
  std::vector<Candidate> candidates;
  for (const fs::path& path : entries_of(folder)) {
    const std::string name = path.filename();
    std::error_code ignored;
    if (path_matches(exclude, name)) {
      listing.excluded.push_back(name);
    } else if (fs::is_directory(path, ignored) ? name == kStateFolder : !is_weights_name(name)) {
      continue;
    } else if (is_temporary_name(name)) {
      if (without_digits(name) != name) listing.temporary.push_back(path);
    } else {
      try {
        Candidate candidate{path, names.read_own(path)};
        const std::string& doubt = candidate.name.doubt;
        if (candidate.name.step) {
          candidate.has_weights = shows_weights(path);
          candidates.push_back(std::move(candidate));
        } else if (!fs::is_empty(path, ignored)) {
          listing.passed_over[path] =
              doubt.empty() ? "its name has no step" : doubt + "; --step-pattern says where the step is";
        }
      } catch (const Error& fault) {
        listing.passed_over[path] = fault.what();
      }
    }
  }
  return candidates;
}

}  // namespace

std::optional<fs::path> later_save(const fs::path& one, const fs::path& other) {
  if (series_of(one) != series_of(other)) return std::nullopt;
  const auto saved_at = [](const fs::path& path) {
    return std::tuple(status_of(path).value_or(FileStatus{}).modified_ns, path.native().size(), path);
  };
  return saved_at(one) > saved_at(other) ? one : other;
}

OutputFolder list_output_folder(const fs::path& folder, const StepNames& names,
                                std::span<const std::string> exclude) {
  OutputFolder listing;
  std::vector<Candidate> candidates = list_candidates(folder, names, exclude, listing);
  if (candidates.empty()) return listing;
  std::ranges::sort(candidates, {}, [](const Candidate& candidate) {
    return std::tuple(-candidate.rank(), candidate.name.step, candidate.path);
  });
  const Candidate& first = candidates.front();
  const std::string first_series = series_of(first.path);
  for (const Candidate& candidate : candidates) {
    const Step step = *candidate.name.step;
    // What comes before the series may be the model that the run began with.
    if (candidate.rank() != first.rank() && first.has_weights && step >= *first.name.step &&
        series_of(candidate.path) != first_series && (candidate.rank() | 4) < first.rank()) {
      listing.passed_over[candidate.path] =
          fmt::format("its name is not like {}; --step-pattern says which names count",
                      quote(first.path.filename().native()));
      continue;
    }
    const auto [kept, is_first] = listing.checkpoints.emplace(step, candidate.path);
    if (is_first) continue;
    fs::path other = candidate.path;
    if (candidate.has_weights && later_save(kept->second, other) == other) std::swap(kept->second, other);
    listing.passed_over[other] = fmt::format("{} is step {} too; --exclude chooses between them",
                                             quote(kept->second.filename().native()), number_of(step));
  }
  return listing;
}

bool is_output_folder(const fs::path& path, const StepNames& names, std::span<const std::string> exclude) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return false;
  const OutputFolder listing = list_output_folder(path, names, exclude);
  const auto steps = std::ranges::count_if(listing.checkpoints, [&](const auto& checkpoint) {
    return names.read_own(checkpoint.second).is_labelled && shows_weights(checkpoint.second);
  });
  // One step inside may be a part of the checkpoint, as DeepSpeed's global_stepN is in the Trainer's.
  return steps > 1 || (steps == 1 && !names.read(path).is_labelled &&
                       std::ranges::none_of(listing.passed_over,
                                            [](const auto& entry) { return shows_weights(entry.first); }));
}

}  // namespace pulsepack

#include "trainers/output_folder.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "format/layout.h"

namespace pulsepack {
namespace {

using SaveKind = FoundSave::Kind;

// A component of a Diffusers pipeline has a file like config.json or scheduler_config.json.
bool is_model_part(const fs::path& folder) {
  return is_folder(folder) && std::ranges::any_of(entries_of(folder), [](const fs::path& path) {
           return path.native().ends_with("config.json");
         });
}

class FolderListing {
 public:
  FolderListing(const fs::path& folder, const StepNames& names) : folder_(folder), names_(names) {}

  void add(const fs::path& path, std::span<const std::string> exclude) {
    const std::string name = path.filename();
    if (path_matches(exclude, name)) {
      listing_.excluded.push_back(name);
      return;
    }
    const bool is_directory = is_folder(path);
    // keygen writes to the working directory, which may be this one.
    if (name == kStateFolder || name.ends_with(".key") || (!is_directory && role_of(name) == FileRole::log))
      return;
    if (is_temporary_name(name)) {
      if (without_digits(name) != name && !name.starts_with('.')) listing_.temporary.push_back(path);
      return;
    }
    StepName read;
    try {
      read = names_.read_own(path);
    } catch (const Error& fault) {
      read.doubt = fault.what();
    }
    if (!read.step) {
      add_unnumbered(path, is_directory, std::move(read));
    } else if (is_directory || has_file_with_role(path, FileRole::weights) ||
               has_file_with_role(path, FileRole::unknown)) {
      by_step_[*read.step].push_back({SaveKind::checkpoint, {path}, read});
    } else {
      sidecars_[*read.step].push_back(name);
    }
  }

  OutputFolder finish() {
    for (auto& [step, saves] : by_step_) choose_among(step, saves);
    add_own_model();
    // If no checkpoint has a step, the final model's place among them is unknown too.
    const auto unplaced = std::ranges::find(unnumbered_, SaveKind::unplaced, &FoundSave::kind);
    if (by_step_.empty() && unplaced != unnumbered_.end()) {
      const std::string doubt = "the step of " + unplaced->place.describe() + " is unknown";
      for (FoundSave& save : unnumbered_) {
        if (save.kind != SaveKind::unplaced) save = {SaveKind::unplaced, save.place, {.doubt = doubt}};
      }
    }
    std::ranges::move(unnumbered_, std::back_inserter(listing_.saves));
    return std::move(listing_);
  }

 private:
  void add_unnumbered(const fs::path& path, bool is_directory, StepName read) {
    static const Pattern own_weights(
        R"(^((adapter|pytorch|tf|flax|diffusion_pytorch)_)?model([-.]\d+-of-\d+|\.(fp|bf)16)?\.\w+$|^consolidated\.)");
    static const Pattern final_name("(?i)final");
    static const Pattern last_name("(?i)(^|[^a-z])(last|latest)([^a-z]|$)");
    const std::string name = path.filename();
    std::error_code ignored;
    // A link such as last.ckpt only gives a checkpoint a second name.
    if (is_link(path) && fs::canonical(path, ignored).parent_path() == fs::canonical(folder_, ignored))
      return;
    // A name can say that a file in an unknown format holds weights.
    const bool is_called_model =
        (final_name.is_in(name) || last_name.is_in(name) || name.starts_with("best")) &&
        has_file_with_role(path, FileRole::unknown);
    if (!is_directory &&
        (own_weights.is_in(name) || (role_of(name) != FileRole::weights && !is_called_model))) {
      const std::optional<Step> number = own_weights.is_in(name) ? std::nullopt : number_at_end(name);
      // A file like `latest` changes with each checkpoint, so it is no part of the final model.
      if (!name.starts_with("latest")) (number ? sidecars_[*number] : own_files_).push_back(name);
      return;
    }
    if (!is_called_model && !has_file_with_role(path, FileRole::weights)) {
      if (is_model_part(path)) own_folders_.push_back(name);
      return;
    }
    if (name.starts_with("backup")) {
      listing_.passed_over[path] = "its name says that it is a backup";
    } else if (const auto inner = is_directory ? inner_output_folder(path, names_) : std::nullopt) {
      read.doubt = fmt::format("{} holds checkpoints of its own", quote(inner->native()));
      unnumbered_.push_back({SaveKind::unplaced, {path}, std::move(read)});
    } else {
      const SaveKind kind = final_name.is_in(name)  ? SaveKind::final_model
                            : last_name.is_in(name) ? SaveKind::last
                                                    : SaveKind::unplaced;
      unnumbered_.push_back({kind, {path}, std::move(read)});
    }
  }

  static std::optional<Step> number_at_end(const std::string& name) {
    static const Pattern number(R"([-_](\d{1,18})\.\w+$)");
    const std::optional<std::string> digits = number.group_in(name);
    return digits ? std::optional(Step{std::stoull(*digits)}) : std::nullopt;
  }

  // A folder may hold several series, such as checkpoint-N and checkpoint-N-merged. Prefer weights, then a
  // labelled step, then no suffix.
  void choose_among(Step step, std::vector<FoundSave>& saves) {
    const auto rank = [](const FoundSave& save) {
      return std::tuple(!has_file_with_role(save.place.path, FileRole::weights), !save.name.is_labelled,
                        save.name.is_suffixed, save.place.path.native().size(), save.place.path);
    };
    if (saves.size() > 1) std::ranges::sort(saves, {}, rank);
    std::vector<FoundSave> kept;  // one directory, or files of different series
    for (FoundSave& save : saves) {
      const auto same_lineage = std::ranges::find_if(kept, [&](const FoundSave& other) {
        return later_save(other.place.path, save.place.path).has_value();
      });
      const bool is_rival = std::ranges::any_of(kept, [&](const FoundSave& other) {
        return is_folder(other.place.path) || is_folder(save.place.path) ||
               series_of(other.place.path.filename()) == series_of(save.place.path.filename());
      });
      if (same_lineage == kept.end() && !is_rival) {
        kept.push_back(std::move(save));
        continue;
      }
      // An export is known by a suffix on the checkpoint's own name, as in checkpoint-N-merged.
      const std::string first = kept.front().place.path.filename();
      const bool is_export = save.name.is_suffixed && save.place.path.filename().native().starts_with(first);
      if (same_lineage == kept.end() && !is_export &&
          has_file_with_role(save.place.path, FileRole::weights)) {
        unnumbered_.push_back({SaveKind::unplaced,
                               save.place,
                               {.doubt = fmt::format("{} is step {} too", quote(first), number_of(step))}});
        continue;
      }
      FoundSave& chosen = same_lineage != kept.end() ? *same_lineage : kept.front();
      if (later_save(chosen.place.path, save.place.path) == save.place.path) std::swap(chosen, save);
      listing_.passed_over[save.place.path] =
          fmt::format("{} is step {} too; an exclusion chooses between them",
                      quote(chosen.place.path.filename().native()), number_of(step));
    }
    FoundSave& found = listing_.saves.emplace_back(kept.front());
    if (is_folder(found.place.path)) return;
    // Some trainers save a step as several files side by side.
    std::vector<std::string> files;
    for (const FoundSave& save : kept) files.push_back(save.place.path.filename());
    std::ranges::copy(sidecars_[step], std::back_inserter(files));
    std::ranges::sort(files);
    if (files.size() > 1) found.place = {folder_, std::move(files)};
  }

  void add_own_model() {
    // With one of these files, the model includes subfolders, even those without weights.
    const bool has_parts = std::ranges::any_of(own_files_, [](const std::string& name) {
      return name == "model_index.json" || name == "modules.json";
    });
    std::vector<std::string> names = own_files_;
    bool has_weights = std::ranges::count(names, FileRole::weights, role_of) != 0;
    if (has_parts) {
      std::erase_if(unnumbered_, [&](const FoundSave& save) {
        if (save.kind != SaveKind::unplaced || !is_model_part(save.place.path)) return false;
        names.push_back(save.place.path.filename());
        return has_weights = true;
      });
      names.insert(names.end(), own_folders_.begin(), own_folders_.end());
    }
    std::ranges::sort(names);
    if (has_weights) unnumbered_.push_back({SaveKind::final_model, {folder_, std::move(names)}});
  }

  const fs::path& folder_;
  const StepNames& names_;
  OutputFolder listing_;
  std::map<Step, std::vector<FoundSave>> by_step_;
  std::vector<FoundSave> unnumbered_;
  std::map<Step, std::vector<std::string>> sidecars_;  // files that have a number, and no weights
  std::vector<std::string> own_files_;
  std::vector<std::string> own_folders_;
};

}  // namespace

std::optional<fs::path> later_save(const fs::path& one, const fs::path& other) {
  if (directory_of(normal_path(one)) != directory_of(normal_path(other)) ||
      lineage_of(normal_path(one).filename()) != lineage_of(normal_path(other).filename()))
    return std::nullopt;
  const auto saved_at = [](const fs::path& path) {
    return std::tuple(modified_at(path), path.native().size(), path);
  };
  return saved_at(one) > saved_at(other) ? one : other;
}

OutputFolder list_output_folder(const fs::path& folder, const StepNames& names,
                                std::span<const std::string> exclude) {
  FolderListing listing(folder, names);
  std::vector<fs::path> entries = entries_of(folder);
  std::ranges::sort(entries);
  for (const fs::path& path : entries) listing.add(path, exclude);
  return listing.finish();
}

}  // namespace pulsepack

// Whether a folder is one checkpoint, or holds a run's checkpoints (docs/reference/trainers.md).
#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "pulsepack/advice.h"
#include "trainers/commit_markers.h"
#include "trainers/output_folder.h"

namespace pulsepack {
namespace {

constexpr int kMostEntriesSeen = 2000;

struct Child {
  std::string name;
  bool is_directory = false;
  bool has_weights = false;  // in a known format
  StepName read;             // what its name says about its step
};

bool holds_any(const fs::path& folder, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return is_present(folder / name); });
}

StepName read_leniently(const StepNames& names, const fs::path& path) {
  try {
    return names.read_own(path);
  } catch (const Error&) {
    return {};
  }
}

// The entries that could be checkpoints. Ranks and shards cannot.
std::vector<Child> children_of(const fs::path& folder, const StepNames& names,
                               std::span<const std::string> exclude) {
  static const Pattern orbax_suffix(R"(\.orbax-checkpoint-tmp.*)");
  std::vector<Child> children;
  for (const fs::path& path : entries_of(folder)) {
    Child child{path.filename(), is_folder(path)};
    if (child.name.starts_with('.') || path_matches(exclude, child.name)) continue;
    if (!child.is_directory && role_of(child.name) <= FileRole::setting) continue;
    child.read = read_leniently(names, folder / orbax_suffix.removed_from(child.name));
    if (is_part_name(child.name) && (!child.read.step || !StepNames().read_own(path).is_labelled))
      child.read = {};
    child.has_weights = has_file_with_role(path, FileRole::weights);
    children.push_back(std::move(child));
  }
  return children;
}

// The children that are named as steps, including those that are unfinished or have lost their weights.
std::vector<Child> steps_among(const fs::path& folder, std::vector<Child> children) {
  const bool has_own_weights =
      std::ranges::any_of(children, [](const Child& child) { return child.has_weights && !child.read.step; });
  std::erase_if(children, [&](const Child& child) {
    const fs::path path = folder / child.name;
    const bool is_orbax =
        is_temporary_name(child.name) || holds_any(path, {"_CHECKPOINT_METADATA", "commit_success.txt"});
    if (!child.read.step || !(child.read.is_labelled || is_orbax)) return true;
    // Beside a model, step_100/ may hold samples or scores.
    return has_own_weights && !child.has_weights && !is_orbax && !has_file_with_role(path, FileRole::state) &&
           !has_file_with_role(path, FileRole::unknown);
  });
  return children;
}

// The Trainer keeps DeepSpeed's global_stepN inside its own checkpoint.
bool is_deepspeed_state(const fs::path& folder, const std::vector<Child>& steps) {
  static const Pattern tag(R"(^global_step\d+$)");
  return holds_any(folder, {kTrainerState, "training_args.bin"}) &&
         std::ranges::all_of(steps, [](const Child& child) { return tag.is_in(child.name); });
}

[[noreturn]] void fail_unclear(const fs::path& folder, const std::string& example) {
  fail(ErrorClass::usage, {Advice::give_step, Advice::give_step_pattern},
       "{} may be one checkpoint, which needs a step, or hold several, such as {}", quote(folder.native()),
       quote(example));
}

// Names like 300 and model_300.pt are steps, unless they count up as ranks and shards do.
bool has_bare_steps(const fs::path& folder, const std::vector<Child>& children) {
  std::map<Step, std::string> numbers;
  for (const Child& child : children) {
    if (child.read.step && (child.has_weights || has_file_with_role(folder / child.name, FileRole::unknown)))
      numbers.emplace(*child.read.step, child.name);
  }
  if (numbers.empty()) return false;
  const std::uint64_t first = number_of(numbers.begin()->first);
  if (first > 1 || number_of(numbers.rbegin()->first) - first >= numbers.size()) return true;
  if (std::ranges::none_of(entries_of(folder),
                           [](const fs::path& path) { return path.native().ends_with(".index.json"); }))
    fail_unclear(folder, numbers.begin()->second);
  return false;
}

// Refuses a folder that seems to hold a series whose names have no steps. Keras and hand-written loops number
// their saves by epoch, or with an unlabelled counter.
void refuse_unlabelled_series(const fs::path& folder, const std::vector<Child>& children) {
  static const Pattern counter(R"((?i)(epoch|(^|[^a-z])ep)[-_=.]?\d|[-_.=]0\d+([-_.]|$))");
  static const Pattern best_or_last(R"((?i)(^|[^a-z])(best|last|latest)([^a-z]|$))");
  static const Pattern letter("[-_][a-z]$");  // run_a and run_b
  static const Pattern variant(R"((?i)(^|[^a-z])(fp|bf|f|nf|int|i?q)\d|\.gguf$|\.onnx$)");
  if (holds_any(folder, {"model_index.json", "modules.json"})) return;  // these list a model's parts
  const auto with_weights = std::ranges::count_if(children, &Child::has_weights);
  std::set<std::string> series;
  for (const Child& child : children) {
    if (child.read.step || is_part_name(child.name)) continue;
    if (!child.has_weights) {
      if (with_weights == 0 && counter.is_in(child.name) &&
          has_file_with_role(folder / child.name, FileRole::unknown))
        fail_unclear(folder, child.name);
      continue;
    }
    const bool is_only_numbered_folder = child.is_directory && with_weights == 1 && !child.read.doubt.empty();
    if (best_or_last.is_in(child.name) || holds_any(folder / child.name, {kTrainerState}) ||
        is_only_numbered_folder)
      fail_unclear(folder, child.name);
    if (variant.is_in(child.name)) continue;
    if (counter.is_in(child.name) || !series.insert(letter.removed_from(without_digits(child.name))).second)
      fail_unclear(folder, child.name);
  }
}

}  // namespace

bool has_file_with_role(const fs::path& path, FileRole role) {
  if (!is_folder(path)) return role_of(path.filename().native()) == role;
  std::error_code error;
  fs::recursive_directory_iterator entry(path, error);
  for (int seen = 0; !error && entry != fs::end(entry) && seen < kMostEntriesSeen;
       entry.increment(error), ++seen) {
    std::error_code ignored;
    if (!entry->is_directory(ignored) && role_of(entry->path().lexically_relative(path).native()) == role)
      return true;
  }
  return false;
}

std::optional<fs::path> inner_output_folder(const fs::path& path, const StepNames& names) {
  std::error_code error;
  fs::recursive_directory_iterator entry(path, error);
  for (int seen = 0; !error && entry != fs::end(entry) && seen < kMostEntriesSeen;
       entry.increment(error), ++seen) {
    const fs::path& inner = entry->path();
    const std::string name = inner.filename();
    if (entry.depth() == 3 || name.starts_with('.')) entry.disable_recursion_pending();
    if (name.starts_with('.')) continue;
    const StepName read = read_leniently(names, inner);
    if (read.step && (read.is_labelled ? !is_part_name(name) : holds_any(inner, {"_CHECKPOINT_METADATA"})) &&
        has_file_with_role(inner, FileRole::weights) && !is_deepspeed_state(inner.parent_path(), {{name}}))
      return inner.parent_path();
  }
  return std::nullopt;
}

bool is_output_folder(const fs::path& path, const StepNames& names, std::span<const std::string> exclude) {
  if (!is_folder(path)) return false;
  const StepName own = names.read(path);
  const std::vector<Child> children = children_of(path, names, exclude);
  if (const std::vector<Child> steps = steps_among(path, children); !steps.empty()) {
    if (is_deepspeed_state(path, steps) && (own.step || steps.size() == 1)) return false;
    return std::ranges::any_of(steps, [&](const Child& child) { return child.read.step != own.step; });
  }
  if (own.is_labelled && !own.is_suffixed) return false;
  if (!own.step && has_bare_steps(path, children)) return true;
  for (const Child& child : children) {
    if (const auto inner =
            child.is_directory ? inner_output_folder(path / child.name, names) : std::nullopt) {
      fail(ErrorClass::usage,
           "{} is no checkpoint: {} in it holds a run's checkpoints; give that folder instead",
           quote(path.native()), quote(inner->native()));
    }
  }
  if (!own.step) refuse_unlabelled_series(path, children);
  return false;
}

}  // namespace pulsepack

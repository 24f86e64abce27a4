#include "pulsepack/runs.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "chain/chain_reader.h"
#include "format/limits.h"
#include "repository/parallel.h"
#include "store/relative_paths.h"

namespace pulsepack {
namespace {

class RunFinder {
 public:
  RunFinder(Store& prefix, const std::optional<PublicKey>& trust, const Runtime& runtime)
      : prefix_(prefix), trust_(trust), runtime_(runtime) {}

  std::vector<ListedRun> find() {
    ThreadPool pool(std::max(prefix_.parallelism(), 1U));
    for (std::size_t depth = 0; !next_.empty(); ++depth) {
      std::vector<std::string> level = std::exchange(next_, {});
      std::ranges::sort(level);
      std::erase_if(level, [&](const std::string& path) { return was_seen(path); });
      if (depth > limits::kPathDepth && !level.empty())
        fail(ErrorClass::limit, "{} lies more than {} folders deep", quote(level.front()),
             limits::kPathDepth);
      for_each_in_parallel(pool, level, runtime_, [&](const std::string& path) { visit(path); });
    }
    std::ranges::sort(runs_, {}, &ListedRun::path);
    report_idle_pins();
    return std::move(runs_);
  }

 private:
  // Symbolic links may lead to one folder twice, or in a circle.
  bool was_seen(const std::string& path) {
    const std::optional<fs::path> root = prefix_.capabilities().directory;
    return root && !seen_.insert(real_directory(*root / path)).second;
  }

  void visit(const std::string& path) {
    const std::shared_ptr<Store> opened = path == "." ? nullptr : prefix_.open_relative("./" + path);
    if (path != "." && !opened) return;
    const Repository repository(opened ? *opened : prefix_, runtime_);
    std::vector<std::string> folders;
    ListedRun run{path};
    bool is_store = true;
    try {
      is_store = repository.has_chain();
      folders = repository.list_folders();
      // A lost chain is what its owner most needs to hear of.
      is_store = is_store || (std::ranges::count(folders, without_slash(kManifestFolder)) != 0 &&
                              std::ranges::count(folders, without_slash(kAnchorFolder)) != 0);
      if (is_store)
        ChainReader(repository, {trust_}).with_chain([&](const ChainView& view) { describe(view, run); });
    } catch (const Error& error) {
      const ErrorClass kind = error.error_class();
      if (kind == ErrorClass::cancelled || kind == ErrorClass::unavailable ||
          (path == "." && folders.empty()))
        throw;
      run = {path, error};
    }
    const std::scoped_lock lock(mutex_);
    if (is_store) runs_.push_back(std::move(run));
    for (const std::string& name : folders) {
      if (!name.starts_with('.') && !(is_store && std::ranges::count(kRunFolders, name + "/") != 0))
        next_.push_back(path == "." ? name : fmt::format("{}/{}", path, name));
    }
  }

  static std::string without_slash(const std::string& folder) { return folder.substr(0, folder.size() - 1); }

  void describe(const ChainView& view, ListedRun& run) {
    run = {.path = run.path,
           .run = view.identity().run,
           .head = view.head().step,
           .size = view.object().bytes.size(),
           .origin = view.chain().origin};
    run.steps = std::ranges::count(view.all_records(), false, &StepRecord::abandoned);
    for (const ListedObject& object :
         view.repository().list_if_allowed().value_or(std::vector<ListedObject>()))
      run.size += object.size;
    if (run.origin && is_relative_path(run.origin->location))
      run.origin_path = (fs::path(run.path) / run.origin->location / "").lexically_normal().native();
    if (run.origin_path.ends_with('/')) run.origin_path.pop_back();
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, serial] : view.chain().tags) {
      if (!is_pin_name(name)) continue;
      ++run.forks;
      pins_.emplace(name, run.path);
    }
  }

  // A fork that was deleted, or killed as it was made, leaves its pin behind.
  void report_idle_pins() {
    for (const ListedRun& run : runs_) {
      if (run.origin) pins_.erase(run.origin->pin);
    }
    std::map<std::string, std::vector<std::string>> by_store;
    for (const auto& [name, path] : pins_) by_store[path].push_back(name);
    for (const auto& [path, names] : by_store) {
      notify(
          runtime_, NoticeKind::left_behind,
          fmt::format("{} keeps steps for {} not listed here: {}; delete such a tag only if its fork is gone",
                      quote(path), count_of(names.size(), "fork"), list_some(names, 4)));
    }
  }

  Store& prefix_;
  const std::optional<PublicKey>& trust_;
  const Runtime& runtime_;
  std::mutex mutex_;
  std::vector<std::string> next_{"."};
  std::set<fs::path> seen_;
  std::vector<ListedRun> runs_;
  std::map<std::string, std::string> pins_;  // the path of the store that has each
};

}  // namespace

std::vector<ListedRun> list_runs(Store& prefix, const std::optional<PublicKey>& trust,
                                 const Runtime& runtime) {
  if (const std::optional<fs::path> root = prefix.capabilities().directory; root && !is_folder(*root))
    fail(ErrorClass::not_found, "there is no directory at {}", prefix.location());
  return RunFinder(prefix, trust, runtime).find();
}

}  // namespace pulsepack

#include "pulsepack/runs.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "chain/chain_reader.h"
#include "format/limits.h"
#include "pulsepack/advice.h"
#include "repository/origin_stores.h"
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
    // Links come last, so that a run is listed under its own folder's name.
    while (!next_.empty() || !links_.empty()) {
      std::vector<std::string> level = std::exchange(next_.empty() ? links_ : next_, {});
      std::ranges::sort(level);
      std::erase_if(level, [&](const std::string& path) { return was_seen(path); });
      for_each_in_parallel(pool, level, runtime_, [&](const std::string& path) { visit(path); });
    }
    std::ranges::sort(runs_, {}, &ListedRun::path);
    for (ListedRun& run : runs_) {
      run.origin_path = origin_path_of(run);
      if (!run.error && dangers_.contains(run.path)) report_danger(run, dangers_.at(run.path));
    }
    report_idle_pins();
    return std::move(runs_);
  }

 private:
  // Symbolic links may lead to one folder twice, or in a circle.
  bool was_seen(const std::string& path) {
    return root_ && !seen_.emplace(real_directory(*root_ / path), path).second;
  }

  void visit(const std::string& path) {
    if (std::cmp_greater(std::ranges::count(path, '/'), limits::kPathDepth))
      fail(ErrorClass::limit, "{} lies more than {} folders deep", quote(path), limits::kPathDepth);
    const std::shared_ptr<Store> opened = path == "." ? nullptr : prefix_.open_relative("./" + path);
    if (path != "." && !opened) {
      return notify(runtime_, NoticeKind::left_out,
                    fmt::format("{} is passed over, since its name has a control character", quote(path)));
    }
    const Repository repository(opened ? *opened : prefix_, runtime_);
    std::vector<std::string> folders;
    ListedRun run{path};
    bool is_store = true;
    try {
      is_store = repository.has_chain();
      folders = repository.list_folders();
      if (is_store)
        ChainReader(repository, {trust_}).with_chain([&](const ChainView& view) { describe(view, run); });
      // A lost chain is what its owner most needs to hear of.
      if (!is_store && std::ranges::count(folders, without_slash(kManifestFolder)) != 0 &&
          std::ranges::count(folders, without_slash(kAnchorFolder)) != 0) {
        is_store = true;
        fail(ErrorClass::missing, {Advice::repair_from_mirror, Advice::recover_chain},
             "it has steps, but no chain");
      }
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
      if (name.starts_with('.') || (is_store && std::ranges::count(kRunFolders, name + "/") != 0)) continue;
      std::string below = path == "." ? name : fmt::format("{}/{}", path, name);
      (root_ && is_link(*root_ / below) ? links_ : next_).push_back(std::move(below));
    }
  }

  static std::string without_slash(const std::string& folder) { return folder.substr(0, folder.size() - 1); }

  void describe(const ChainView& view, ListedRun& run) {
    run = {.path = run.path,
           .run = view.identity().run,
           .head = view.head().step,
           .size = view.object().bytes.size(),
           .origin = view.chain().origin};
    const std::vector<StepRecord> records = view.all_records();
    run.steps = std::ranges::count(records, false, &StepRecord::abandoned);
    for (const ListedObject& object :
         view.repository().list_if_allowed().value_or(std::vector<ListedObject>()))
      run.size += object.size;
    std::optional<Error> danger;
    try {
      if (run.origin && is_relative_path(run.origin->location) &&
          std::ranges::any_of(records, &StepRecord::borrows))
        check_pinned(view.repository(), *run.origin);
    } catch (const Error& error) {
      if (error.error_class() == ErrorClass::cancelled) throw;
      danger = error;
    }
    const std::scoped_lock lock(mutex_);
    if (danger) dangers_.insert_or_assign(run.path, *danger);
    for (const auto& [name, serial] : view.chain().tags) {
      if (!is_pin_name(name)) continue;
      ++run.forks;
      pins_.emplace(name, run.path);
    }
  }

  std::string origin_path_of(const ListedRun& run) const {
    if (!run.origin || !is_relative_path(run.origin->location)) return {};
    if (!root_) {
      const std::string path = (fs::path(run.path) / run.origin->location / "").lexically_normal();
      return path.ends_with('/') ? without_slash(path) : path;
    }
    const std::optional<fs::path> end = follow_directory_path(*root_ / run.path, run.origin->location);
    if (!end) return {};
    const auto listed = seen_.find(real_directory(*end));
    return listed != seen_.end() ? listed->second : end->lexically_relative(real_directory(*root_)).native();
  }

  void report_danger(const ListedRun& fork, const Error& error) const {
    if (error.error_class() == ErrorClass::conflict)
      return notify(runtime_, NoticeKind::assumed, fmt::format("{}: {}", quote(fork.path), error.what()),
                    error.hints());
    const auto parent = std::ranges::find(runs_, fork.origin.value().run, &ListedRun::run);
    notify(runtime_, NoticeKind::assumed,
           fmt::format("the origin of {} cannot be read: {}{}", quote(fork.path), error.what(),
                       parent != runs_.end() && parent->path != fork.origin_path
                           ? "; that run is at " + quote(parent->path)
                           : ""),
           {Advice::give_origin, Advice::detach});
  }

  // A fork that was deleted, or killed as it was made, leaves its pin behind.
  void report_idle_pins() {
    // The fork may be the store that cannot be read.
    if (std::ranges::any_of(runs_, [](const ListedRun& run) { return run.error.has_value(); })) return;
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
  const std::optional<fs::path> root_ = prefix_.capabilities().directory;
  const std::optional<PublicKey>& trust_;
  const Runtime& runtime_;
  std::mutex mutex_;
  std::vector<std::string> next_{"."};
  std::vector<std::string> links_;
  std::map<fs::path, std::string> seen_;  // the path at which each real folder was found
  std::map<std::string, Error> dangers_;  // what check_pinned() says of each fork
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

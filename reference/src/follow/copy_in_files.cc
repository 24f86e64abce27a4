// The ranks' copy as a directory that a Puller keeps, with the patch cache beside it.
#include <algorithm>
#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "checkpoint/local_checkpoint.h"
#include "checkpoint/state_folder.h"
#include "follow/patch_cache.h"
#include "follow/shared_copy.h"

namespace pulsepack {
namespace {

// The update that this rank has prepared on behalf of all ranks. While it has the lock, the others use the
// newest file of the patch cache.
struct Lead {
  FileLock lock;  // first, so that it is released after the puller's
  Puller puller;
  std::optional<PreparedUpdate> update;
};

// Whether the directory has each tensor of `layout` at the same offset, so that a patch can be read over it.
bool has_same_offsets(const fs::path& directory, const Layout& layout, const Runtime& runtime) {
  for (std::uint32_t i = 0; i < layout.files().size(); ++i) {
    const auto status = status_of(directory / layout.files()[i].path);
    if (layout.files()[i].kind == FileKind::safetensors && (!status || status->size != layout.file_size(i))) {
      notify(runtime, NoticeKind::fallback,
             "this step has other weight files than the last, so it is handed on as whole tensors");
      return false;
    }
  }
  std::vector<FileEntry> files = layout.files();
  std::erase_if(files, [](const FileEntry& file) { return file.kind != FileKind::safetensors; });
  try {
    const LocalCheckpoint now(directory, files);
    return std::ranges::equal(now.layout().tensors(), layout.tensors(), [&](const auto& a, const auto& b) {
      return std::tie(a.name, a.dtype, a.shape, a.offset, files[a.file].path) ==
             std::tie(b.name, b.dtype, b.shape, b.offset, layout.files()[b.file].path);
    });
  } catch (const Error& error) {
    fall_back(Supplier::local_base, error, runtime, "the ranks get whole tensors for this step");
    return false;
  }
}

// Merges the tensor's sparse patches along `path`. Returns false if one of them is dense.
bool join_path(const std::vector<PatchFile>& path, std::size_t tensor, std::size_t width,
               TensorPatch& patch) {
  for (const PatchFile& file : path) {
    TensorPatch hop;
    file.read(tensor, hop);
    if (hop.values.size() != hop.indices.size() * width) return false;
    merge_sparse(patch, std::move(hop), width);
  }
  return true;
}

// Reads the whole tensor from the directory, and applies the newest patch. That works before, during and
// after the commit of that patch. False if the result is not the target's.
bool read_from_files(const fs::path& directory, const StepContents& target, const PatchFile* latest,
                     std::size_t tensor, Bytes& values) {
  const Layout& layout = *target.layout;
  const Item& item = layout.items()[tensor];
  TensorPatch last;
  if (latest) latest->read(tensor, last);
  if (last.indices.empty() && last.values.size() == item.size) {
    values = std::move(last.values);
  } else {
    values.resize(item.size);
    const std::optional<File> file = File::open_if_exists(directory / layout.files()[item.file].path);
    if (!file || file->read_some_at(item.file_offset, values) != item.size) return false;
    const std::size_t width = last.indices.empty() ? 0 : last.values.size() / last.indices.size();
    for (std::size_t i = 0; i < last.indices.size(); ++i) {
      const auto index = static_cast<std::uint64_t>(last.indices[i]);
      if (width == 0 || index >= item.size / width) return false;
      std::memcpy(&values[index * width], &last.values[i * width], width);
    }
  }
  return checksum_of_item(values) == target.items[tensor].checksum;
}

class CopyInFiles final : public SharedCopy {
 public:
  CopyInFiles(fs::path directory, PullerOptions options)
      : directory_(std::move(directory)), options_(std::move(options)) {}

  std::optional<RankPatches> prepare(Rank& rank, const StepSelector& selector) override {
    if (const auto lead = lead_.lock()) lead->reset();
    StepContents target = rank.fetch(selector);
    if (rank.is_at(target)) return std::nullopt;

    make_directories(ranks_folder());
    const FileLock turn =
        wait_for_lock(File::open_for_update(ranks_folder() / "turn.lock"), rank.reader->runtime);
    if (std::exchange(must_rebuild_cache_, false)) discard(ranks_folder() / "patches");
    make_directories(ranks_folder() / "patches");
    PatchCache cache(ranks_folder() / "patches");
    const auto lead =
        std::make_shared<std::shared_ptr<Lead>>(move_directory_to(rank, target, selector, cache));
    const auto commit = [lead] {
      if (*lead) std::exchange(*lead, nullptr)->update.value().commit();
    };
    if (rank.is_at(target)) {
      commit();
      return std::nullopt;
    }
    RankPatches patches = patches_from(cache, rank, target);
    patches.commit = commit;
    lead_ = lead;
    return patches;
  }

  void note_failed_read(const Error& error) override {
    must_check_directory_ = true;
    if (error.error_class() != ErrorClass::conflict) must_rebuild_cache_ = true;
  }

 private:
  fs::path ranks_folder() const { return state_folder_of(directory_) / "ranks"; }

  // Brings the directory to `target`, or returns the prepared update that will. Replaces `target` if it was
  // the head, and the head has moved.
  std::shared_ptr<Lead> move_directory_to(Rank& rank, StepContents& target, const StepSelector& selector,
                                          PatchCache& cache) {
    const auto retarget = [&](const Digest& manifest) {
      if (manifest == target.ref.sha256) return;
      target = rank.current && rank.current->ref.sha256 == manifest ? *rank.current
                                                                    : rank.fetch({.manifest = manifest});
    };
    FileLock lock(File::open_for_update(ranks_folder() / "lead.lock"));
    if (!lock.try_lock(FileLock::Kind::exclusive)) {
      const std::optional<PatchCache::Entry> pending = cache.newest();
      if (!pending ||
          ((selector.step || selector.manifest || selector.tag) && pending->to != target.ref.sha256)) {
        fail(ErrorClass::busy,
             "another rank has prepared another step in {}; ask again once it has committed",
             quote(directory_.native()));
      }
      retarget(pending->to);
      return nullptr;
    }
    Runtime runtime = rank.reader->runtime;
    runtime.on_notice = rank.notices();
    auto next = std::make_shared<Lead>(
        Lead{std::move(lock), Puller(rank.reader->store, directory_, options_, runtime)});
    const std::optional<PulledStep> before = next->puller.held();
    if (before && before->manifest == target.ref.sha256 && !must_check_directory_) return nullptr;
    next->update = next->puller.prepare(selector);
    must_check_directory_ = false;
    if (!next->update) {
      const std::optional<PulledStep> now = next->puller.held();
      if (!now) fail_older_chain();
      try {
        retarget(now->manifest);
      } catch (const Error& error) {
        // The directory has a step that this chain does not list yet.
        if (error.error_class() != ErrorClass::not_found) throw;
        fail_older_chain();
      }
      return nullptr;
    }
    rank.last_stale_notice->clear();
    const Pulled pulled = next->update->summary();
    retarget(pulled.now.manifest);
    if (pulled.before && pulled.before->manifest != pulled.now.manifest &&
        has_same_offsets(directory_, *target.layout, rank.reader->runtime)) {
      cache.add(*next->update);
      // A path from an anchor may have repaired damaged files, which the other ranks must not read. So that
      // update is committed at once.
      if (!pulled.from_anchor) return next;
    }
    next->update->commit();
    return nullptr;
  }

  // Their readers take no lock, and check all that they read from the directory against the manifest.
  RankPatches patches_from(const PatchCache& cache, const Rank& rank, const StepContents& target) const {
    RankPatches patches{target};
    const std::size_t tensor_count = target.layout->tensors().size();
    std::shared_ptr<PatchFile> latest;
    if (const auto newest = cache.newest(); newest && newest->to == target.ref.sha256)
      latest = std::make_shared<PatchFile>(newest->path, tensor_count);
    patches.read_whole = [directory = directory_, target, latest](std::size_t tensor, Bytes& values) {
      if (read_from_files(directory, target, latest.get(), tensor, values)) return;
      fail(ErrorClass::conflict, "the shared directory no longer has {} as of step {}; prepare again",
           target.layout->describe(tensor), number_of(target.manifest.step));
    };
    if (const StepContents* start = rank.start_towards(target)) {
      const auto path = std::make_shared<std::vector<PatchFile>>();
      for (const PatchCache::Entry& entry : cache.path_between(start->ref.sha256, target.ref.sha256))
        path->emplace_back(entry.path, tensor_count);
      patches.read_sparse = [path, layout = target.layout](std::size_t tensor, TensorPatch& patch) {
        return join_path(*path, tensor, layout->items()[tensor].format.width, patch);
      };
    }
    return patches;
  }

  fs::path directory_;
  PullerOptions options_;
  std::weak_ptr<std::shared_ptr<Lead>> lead_;
  bool must_check_directory_ = false;
  bool must_rebuild_cache_ = false;
};

}  // namespace

std::unique_ptr<SharedCopy> copy_in_files(fs::path directory, PullerOptions options) {
  return std::make_unique<CopyInFiles>(std::move(directory), std::move(options));
}

}  // namespace pulsepack

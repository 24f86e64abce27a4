#include "pulsepack/restore.h"

#include <algorithm>

#include "base/fail.h"
#include "base/glob_use.h"
#include "base/text.h"
#include "chain/candidate_base.h"
#include "chain/chain_reader.h"
#include "chain/rebuild.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/staged_checkpoint.h"
#include "pipeline/step_contents.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// The part of a step that a restore writes.
struct Selection {
  ItemSet items;  // of the step
  Layout layout;  // of the output
  Spans spans;    // from the step's blocks to the output's
  // New headers for the output's files that keep only some of their tensors, by file number.
  std::map<std::uint32_t, Bytes> new_headers;
};

// By file number. Throws `not_found` for a glob that matches none.
std::vector<bool> included_files(const Layout& layout, std::span<const std::string> globs) {
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(layout.files(), [&](const FileEntry& file) {
          return path_matches({&glob, 1}, file.path);
        })) {
      fail(ErrorClass::not_found, "no file of the step matches {}", quote(glob));
    }
  }
  std::vector<bool> included;
  for (const FileEntry& file : layout.files())
    included.push_back(globs.empty() || path_matches(globs, file.path));
  return included;
}

ItemSet choose_items(const Layout& layout, ItemSet items, const RestoreOptions& options) {
  const std::vector<std::string>& globs = options.tensors;
  const std::vector<bool> included = included_files(layout, options.include);
  for (std::size_t file = 0; file < layout.files().size(); ++file) {
    if (!included[file] || path_matches(options.exclude, layout.files()[file].path))
      items[layout.item_of_file(file)] = false;
  }
  for (std::size_t i = 0; i < layout.tensors().size(); ++i) {
    const TensorEntry& tensor = layout.tensors()[i];
    items[i] = items[layout.item_of_file(tensor.file)] && (globs.empty() || name_matches(globs, tensor.name));
  }
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(layout.tensors(), [&](const TensorEntry& tensor) {
          return included[tensor.file] && name_matches({&glob, 1}, tensor.name);
        })) {
      fail(ErrorClass::not_found, "no tensor of the {} matches {}; a glob must match the whole name",
           options.include.empty() ? "step" : "included files", quote(glob));
    }
  }
  if (!globs.empty()) std::fill(items.begin() + std::ssize(layout.tensors()), items.end(), false);
  return items;
}

// Takes the files that match `include` and not `exclude`. If `tensors` has globs, takes only the tensors that
// match one, and throws `not_found` for a glob that matches none. Throws `pruned` if the step has lost any of
// the rest.
Selection select_part(const Layout& layout, const StepRecord& record, const RestoreOptions& options) {
  ItemSet offered = options.skip_pruned ? kept_items(layout, record) : all_items(layout);
  Selection selection{choose_items(layout, std::move(offered), options)};
  require_kept(layout, record, selection.items, {Advice::skip_pruned});
  std::vector<std::vector<TensorEntry>> by_file(layout.files().size());
  for (std::size_t i = 0; i < layout.tensors().size(); ++i) {
    if (selection.items[i]) by_file[layout.tensors()[i].file].push_back(layout.tensors()[i]);
  }
  std::vector<FileEntry> out_files;
  std::vector<TensorEntry> out_tensors;
  std::vector<std::uint32_t> out_file_of(by_file.size());
  for (std::size_t file = 0; file < by_file.size(); ++file) {
    const bool whole = selection.items[layout.item_of_file(file)];
    if (!whole && by_file[file].empty()) continue;
    out_file_of[file] = static_cast<std::uint32_t>(out_files.size());
    out_files.push_back(layout.files()[file]);
    if (!whole) {
      place_tensors(by_file[file]);
      out_files.back().own_size =
          (selection.new_headers[out_file_of[file]] = safetensors_header(by_file[file])).size();
    }
    for (TensorEntry& tensor : by_file[file]) {
      tensor.file = out_file_of[file];
      out_tensors.push_back(std::move(tensor));
    }
  }
  selection.layout = Layout::from_unsorted(std::move(out_files), std::move(out_tensors));

  // The output's items are in the same order as the step's.
  std::size_t next_tensor = 0;
  for (std::size_t i = 0; i < layout.items().size(); ++i) {
    if (!selection.items[i]) continue;
    const Item& item = layout.items()[i];
    const std::size_t out_item =
        i < layout.tensors().size() ? next_tensor++ : selection.layout.item_of_file(out_file_of[item.file]);
    append_span(selection.spans,
                {item.first_block, item.block_count, selection.layout.items()[out_item].first_block});
  }
  return selection;
}

void write_new_headers(const Selection& selection, StagedCheckpoint& staged) {
  for (const auto& [file, header] : selection.new_headers) {
    const Item& item = selection.layout.items()[selection.layout.item_of_file(file)];
    for (std::uint64_t block = item.first_block; block < item.first_block + item.block_count; ++block) {
      const BlockPlace place = selection.layout.place_of(block);
      staged.write(block, ByteView(header).subspan(place.item_offset, place.size));
    }
  }
}

Path fill_staging(const ChainView& view, Serial target, const StepContents& contents,
                  const Selection& selection, StagedCheckpoint& staged, const RestoreOptions& options,
                  Workers& workers) {
  const auto write = [&](const Block& block) {
    staged.write(base_block_of(selection.spans, block.number).value(), block.bytes);
  };
  RebuildRequest request{target, &contents, selection.items, {"restoring", options.verification, write}};
  std::optional<CandidateBase> base;
  if (options.base)
    request.waypoint = base.emplace(*options.base, contents, workers).choose_waypoint(view, target);
  // What an earlier path or an interrupted restore wrote need not be downloaded again.
  MappedSource written(staged, selection.spans);
  LocalBlocks written_blocks;
  request.find_local_blocks = [&](bool) {
    std::vector<const LocalBlocks*> local;
    if (base) base->add_blocks_to(local);
    if (staged.has_content()) {
      written_blocks = scan_blocks(*contents.layout, selection.spans, written, workers);
      local.push_back(&written_blocks);
    }
    return local;
  };
  try {
    return rebuild_step(view, std::move(request), workers);
  } catch (const Error& error) {
    const bool interrupted =
        error.error_class() == ErrorClass::unavailable || error.error_class() == ErrorClass::cancelled;
    if (interrupted && staged.has_content()) {
      staged.keep();
      notify(workers.runtime(), NoticeKind::left_behind,
             fmt::format("the same restore will resume from {}; remove that if you give up",
                         quote(staged.path().native())));
    }
    throw;
  }
}

Restored restore_from(const ChainView& view, const StepRecord& record, const fs::path& out,
                      const RestoreOptions& options, Workers& workers) {
  const StepContents contents = fetch_contents(view.repository(), view.identity().run, record);
  const Layout& layout = *contents.layout;
  const ItemSet kept = kept_items(layout, record);
  const Selection selection = select_part(layout, record, options);
  GlobUse exclude("the exclusion", options.exclude);
  for (const FileEntry& file : layout.files()) exclude.note(file.path);
  exclude.report(workers.runtime());

  StagedCheckpoint staged(out, selection.layout, StagedCheckpoint::Shape::directory);
  const Path path = fill_staging(view, record.serial, contents, selection, staged, options, workers);
  write_new_headers(selection, staged);
  staged.commit();

  Restored restored{record.step,
                    record.manifest.sha256,
                    checked_digests(contents, selection.items, options.verification),
                    selection.layout.total_size(),
                    selection.layout.files().size(),
                    path.hops.size() - 1};
  for (std::size_t file = 0; file < layout.files().size(); ++file) {
    if (!kept[layout.item_of_file(file)]) restored.pruned_files.push_back(layout.files()[file].path);
  }
  return restored;
}

}  // namespace

Restored restore(Store& store, const fs::path& out, const RestoreOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  StagedCheckpoint::check_destination(out, StagedCheckpoint::Shape::directory);
  Workers workers(runtime);
  Restored restored;
  ChainReader(repository, {options.trust, runtime.on_notice})
      .with_step(options.step, [&](const ChainView& view, const StepRecord& record) {
        restored = restore_from(view, record, out, options, workers);
      });
  return restored;
}

}  // namespace pulsepack

#include "pulsepack/delta_file.h"

#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/input_use.h"
#include "checkpoint/local_checkpoint.h"
#include "checkpoint/staged_checkpoint.h"
#include "pipeline/delta_reader.h"
#include "pipeline/delta_writer.h"

namespace pulsepack {
namespace {

void check_delta_destination(const fs::path& delta, const fs::path& input) {
  std::error_code ignored;
  const fs::path relative =
      fs::weakly_canonical(delta, ignored).lexically_relative(fs::weakly_canonical(input, ignored));
  if (!relative.empty() && *relative.begin() != "..") {
    fail(ErrorClass::usage, "writing {} would change the checkpoint {}; put the delta elsewhere",
         quote(delta.native()), quote(input.native()));
  }
}

// The bytes of containers that `cut` pairs with their counterparts in the base, and that `plain` does not.
std::uint64_t size_of_moved_pieces(const Layout& plain_base, const Layout& plain, const Layout& cut_base,
                                   const Layout& cut) {
  const Spans plain_spans = match_blocks(plain_base, all_items(plain_base), plain);
  const auto is_paired = [&](std::uint32_t file, std::uint32_t base_file, std::uint64_t offset) {
    const auto block_in = [&](const Layout& layout, std::uint32_t number) {
      return layout.items()[layout.item_of_file(number)].first_block + offset / kBlockSize;
    };
    return base_block_of(plain_spans, block_in(plain, file)) == block_in(plain_base, base_file);
  };
  std::uint64_t size = 0;
  for (const Span& span : match_blocks(cut_base, all_items(cut_base), cut)) {
    for (std::uint64_t i = 0; i < span.count; ++i) {
      const BlockPlace now = cut.place_of(span.first + i);
      const BlockPlace old = cut_base.place_of(span.base_first + i);
      if (cut.files()[now.file].segments.empty()) continue;
      if (now.file_offset != old.file_offset || !is_paired(now.file, old.file, now.file_offset) ||
          !is_paired(now.file, old.file, now.file_offset + now.size - 1))
        size += now.size;
    }
  }
  return size;
}

// A delta file with segments needs a reader with a named feature. So it gets them only if they match more
// bytes than their lists take.
void cut_if_tensors_moved(LocalCheckpoint& base, LocalCheckpoint& target, const InputOptions& input) {
  const std::vector<FileEntry> files = target.files_with_segments(input.opaque);
  if (files == target.layout().files()) return;
  const Layout cut(files, target.layout().tensors());
  const Layout cut_base(base.files_with_segments(input.opaque), base.layout().tensors());
  std::uint64_t lists_size = 0;
  for (const Layout* layout : {&cut_base, &cut}) {
    for (const FileEntry& file : layout->files()) lists_size += file.segments.size() * sizeof(Segment);
  }
  if (size_of_moved_pieces(base.layout(), target.layout(), cut_base, cut) <= lists_size) return;
  base.cut_as(cut_base.files());
  target.cut_as(files);
}

}  // namespace

DeltaSummary diff(const fs::path& old_checkpoint, const fs::path& new_checkpoint, const ByteSink& delta,
                  const DiffOptions& options, const Runtime& runtime) {
  LocalCheckpoint base(old_checkpoint, options.input);
  LocalCheckpoint target(new_checkpoint, options.input);
  InputUse(options.input).note(base).note(target).report(runtime);
  if (options.matches_in_containers) cut_if_tensors_moved(base, target, options.input);
  Workers workers(runtime);
  return write_delta(base, target, target.is_single_file(), options, workers, delta);
}

DeltaSummary diff_to_file(const fs::path& old_checkpoint, const fs::path& new_checkpoint,
                          const fs::path& delta, const DiffOptions& options, const Runtime& runtime) {
  StagedCheckpoint::check_destination(delta, StagedCheckpoint::Shape::single_file);
  check_delta_destination(fs::absolute(delta), fs::absolute(old_checkpoint));
  check_delta_destination(fs::absolute(delta), fs::absolute(new_checkpoint));
  make_directories(directory_of(delta));
  PendingFile file(delta);
  const DeltaSummary summary = diff(
      old_checkpoint, new_checkpoint, [&](ByteView bytes) { file.append(bytes); }, options, runtime);
  file.commit();
  return summary;
}

DeltaSummary patch(const fs::path& old_checkpoint, const ByteSource& delta, const fs::path& out,
                   const PatchOptions& options, const Runtime& runtime) {
  DeltaSummary summary;
  DeltaReader reader(
      [&](MutableByteView buffer) {
        const std::size_t count = delta(buffer);
        summary.delta_size += count;
        return count;
      },
      options.trust);
  LocalCheckpoint base(old_checkpoint, reader.base_files());
  const Layout& layout = reader.bind(base);
  StagedCheckpoint staged(
      out, layout,
      reader.is_single_file() ? StagedCheckpoint::Shape::single_file : StagedCheckpoint::Shape::directory);
  Workers workers(runtime);
  const auto write = [&](const Block& block) { staged.write(block.number, block.bytes); };
  summary.digests = reader.apply({"patching", options.verification, write}, workers);
  summary.size = layout.total_size();
  staged.commit();
  return summary;
}

}  // namespace pulsepack

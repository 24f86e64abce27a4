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

}  // namespace

DeltaSummary diff(const fs::path& old_checkpoint, const fs::path& new_checkpoint, const ByteSink& delta,
                  const DiffOptions& options, const Runtime& runtime) {
  LocalCheckpoint base(old_checkpoint, options.input);
  LocalCheckpoint target(new_checkpoint, options.input);
  InputUse(options.input).note(base).note(target).report(runtime);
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

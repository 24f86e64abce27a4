#include "pulsepack/tensors.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "checkpoint/safetensors.h"
#include "pipeline/delta_reader.h"
#include "pipeline/delta_writer.h"
#include "pulsepack/advice.h"
#include "tensors/arrange.h"
#include "tensors/names.h"
#include "tensors/staged_update.h"

namespace pulsepack {
namespace {

// Block numbers do not depend on which file holds a tensor, so any safetensors file of the base will do.
std::shared_ptr<const Layout> layout_among(const std::vector<FileEntry>& files, const TensorViews& tensors) {
  const auto file = std::ranges::find(files, FileKind::safetensors, &FileEntry::kind);
  if (file == files.end())
    fail(ErrorClass::wrong_base, {Advice::patch_files}, "the delta was made from files without tensors");
  check_views(tensors);
  std::vector<TensorEntry> entries;
  for (const TensorView& view : tensors) {
    entries.push_back(
        {view.name, view.dtype, view.shape, static_cast<std::uint32_t>(file - files.begin()), 0, view.size});
  }
  place_tensors(entries);
  return std::make_shared<const Layout>(Layout::from_unsorted(files, std::move(entries)));
}

}  // namespace

Digests digest_tensors(const TensorViews& tensors, const Arrangement& arrangement, const Runtime& runtime,
                       DigestScheme scheme) {
  TensorCheckpoint checkpoint = arrange(tensors, arrangement, runtime);
  Workers workers(runtime);
  return digests_of(scheme, checkpoint.layout(), hash_items(checkpoint, scheme, workers));
}

DeltaSummary diff_tensors(const TensorViews& old_tensors, const TensorViews& new_tensors,
                          const ByteSink& delta, const DiffOptions& options, const Arrangement& arrangement,
                          const Runtime& runtime) {
  TensorCheckpoint base = arrange(old_tensors, arrangement, {});
  TensorCheckpoint target = arrange(new_tensors, arrangement, runtime);
  base.expect_changes();
  target.expect_changes();
  const bool single_file =
      target.layout().files().size() == 1 && !(arrangement.like && is_folder(*arrangement.like));
  Workers workers(runtime);
  return write_delta(base, target, single_file, options, workers, delta);
}

ContentDigest patch_tensors(const TensorViews& tensors, const ByteSource& delta,
                            const std::optional<PublicKey>& trust, const Runtime& runtime) {
  DeltaReader reader(delta, trust);
  const std::shared_ptr<const Layout> base_layout = layout_among(reader.base_files(), tensors);
  TensorCheckpoint base(base_layout, fit_views(*base_layout, tensors, "the delta's base"));
  const auto layout = std::make_shared<const Layout>(reader.bind(base));
  StagedUpdate update({layout, fit_views(*layout, tensors, "the delta's result")}, runtime);
  Workers workers(runtime);
  const ContentDigest weights = reader.apply_to_tensors(update.pass(Verification::digest), workers);
  update.commit(CommitCheck::checksums);
  return weights;
}

}  // namespace pulsepack

#include "base/fail.h"
#include "base/text.h"
#include "kernels/checksum.h"
#include "replicate/pull/journal.h"
#include "replicate/pull/local_copy.h"

namespace pulsepack {
namespace {

// Patches are against the files, and an engine has the held step. They serve it only where the two agree.
TensorUpdate describe_tensor_update(const Update& update, std::size_t tensor) {
  const Layout& layout = update.layout();
  const TensorEntry& entry = layout.tensors()[tensor];
  TensorUpdate described{entry.name, layout.files()[entry.file].path, entry.dtype, entry.shape, entry.size};
  const std::optional<std::size_t> held = held_counterpart(update, tensor);
  if (!held) return described;
  const StepContents& before = update.before.contents.value();
  const TensorEntry& old = before.layout->tensors()[*held];
  if (old.dtype != entry.dtype || old.shape != entry.shape) return described;
  const ItemPatches& patches = update.patches[tensor];
  const Dtype* dtype = find_dtype(entry.dtype);
  if (before.items[*held] == update.contents.items[tensor]) {
    described.form = TensorUpdate::Form::unchanged;
  } else if (patches.old_checksum == before.items[*held].checksum && patches.count > 0 &&
             !patches.has_whole_block && dtype != nullptr && dtype->bits == 8U * dtype->format.width) {
    described.form = TensorUpdate::Form::sparse;
    described.changed_elements = patches.changed_elements;
    described.element_size = dtype->format.width;
  }
  return described;
}

}  // namespace

struct PreparedUpdate::State {
  std::shared_ptr<LocalCopy> copy;
  std::shared_ptr<const Update> update;
  const PullFolder& folder;
  std::vector<std::size_t> tensors;  // those of the layout that were not left out

  std::size_t item_of(std::size_t tensor) const {
    copy->check_pending(*update);
    if (tensor >= tensors.size()) fail(ErrorClass::usage, "the update has only {} tensors", tensors.size());
    return tensors[tensor];
  }

  // Gives each patch of the item, with the offset of its block in the item.
  void visit_patches(std::size_t item,
                     const std::function<void(const BlockPatch&, std::uint64_t)>& visit) const {
    const File journal = File::open(folder.prepared_journal());
    BlockPatch patch;
    std::uint64_t offset = update->patches[item].offset;
    for (std::uint64_t i = 0; i < update->patches[item].count; ++i) {
      offset = patch.read(journal, offset);
      visit(patch, patch.header().offset - update->layout().items()[item].file_offset);
    }
  }
};

const Pulled& PreparedUpdate::summary() const { return state_->update->summary; }

std::vector<TensorUpdate> PreparedUpdate::tensors() const {
  state_->copy->check_pending(*state_->update);
  std::vector<TensorUpdate> described;
  described.reserve(state_->tensors.size());
  for (const std::size_t tensor : state_->tensors)
    described.push_back(describe_tensor_update(*state_->update, tensor));
  return described;
}

void PreparedUpdate::read_sparse(std::size_t tensor, std::span<std::int64_t> indices,
                                 MutableByteView values) const {
  const std::size_t item = state_->item_of(tensor);
  const TensorUpdate described = describe_tensor_update(*state_->update, item);
  if (described.form != TensorUpdate::Form::sparse || indices.size() != described.changed_elements ||
      values.size() != indices.size() * described.element_size) {
    fail(ErrorClass::usage, "tensor {} has no sparse update of that size", quote(described.name));
  }
  std::size_t done = 0;
  state_->visit_patches(item, [&](const BlockPatch& patch, std::uint64_t offset) {
    std::ranges::copy(patch.values(), &values[done * described.element_size]);
    const std::uint64_t first = offset / described.element_size;
    for (std::size_t i = 0; i < patch.header().count; ++i)
      indices[done++] = static_cast<std::int64_t>(first + patch.position(i));
  });
}

void PreparedUpdate::read_dense(std::size_t tensor, MutableByteView out) const {
  const std::size_t index = state_->item_of(tensor);
  const Update& update = *state_->update;
  const Item& item = update.layout().items()[index];
  if (out.size() != item.size)
    fail(ErrorClass::usage, "{} has {} bytes, not {}", update.layout().describe(index), item.size,
         out.size());
  const std::string& path = update.layout().files()[item.file].path;
  File::open(update.action_of(item.file) == FileAction::replace ? state_->folder.staged(path)
                                                                : state_->folder.directory() / path)
      .read_at(item.file_offset, out);
  state_->visit_patches(index, [&](const BlockPatch& patch, std::uint64_t offset) {
    patch.apply(out.subspan(offset, patch.header().size));
  });
  std::vector<std::uint64_t> checksums;
  for (std::uint64_t offset = 0; offset < out.size(); offset += kBlockSize)
    checksums.push_back(checksum(out.subspan(offset, std::min(kBlockSize, out.size() - offset))));
  if (checksum_of_list(checksums) != update.contents.items[index].checksum)
    fail(ErrorClass::wrong_base, "{} changed since the update was prepared", update.layout().describe(index));
}

void PreparedUpdate::commit() { state_->copy->commit(*state_->update); }

Puller::Puller(std::shared_ptr<Store> store, const fs::path& directory, PullerOptions options,
               Runtime runtime)
    : copy_(
          std::make_shared<LocalCopy>(std::move(store), directory, std::move(options), std::move(runtime))) {}

std::optional<PulledStep> Puller::held() const {
  const HeldRecord* held = copy_->held();
  return held != nullptr ? std::optional(held->summary()) : std::nullopt;
}

std::optional<PreparedUpdate> Puller::prepare(const StepSelector& step) {
  const std::shared_ptr<const Update> update = copy_->prepare(step);
  if (!update) return std::nullopt;
  PreparedUpdate::State state{copy_, update, copy_->claim()};
  for (std::size_t i = 0; i < update->layout().tensors().size(); ++i) {
    if (update->items[i]) state.tensors.push_back(i);
  }
  return PreparedUpdate(std::make_shared<PreparedUpdate::State>(std::move(state)));
}

}  // namespace pulsepack

#include "base/fail.h"
#include "base/text.h"
#include "pull/local_copy.h"
#include "tensors/tensor_patch.h"

namespace pulsepack {
namespace {

bool has_sparse_patch(const Update& update, std::size_t tensor, std::uint64_t count) {
  const Item& item = update.layout().items()[tensor];
  const std::string& dtype = update.layout().tensors()[tensor].dtype;
  bool is_sparse = count > 0 && may_be_sparse(item, dtype, count, {});
  ChangeStorage::Buffer buffer;
  for (std::uint64_t i = 0; is_sparse && i < item.block_count; ++i)
    is_sparse = may_be_sparse(item, dtype, count, update.changes->get(item.first_block + i, buffer).values);
  return is_sparse;
}

// The changes are relative to the files, but an engine holds the current step. So a patch can be sparse only
// if the files had that step's bytes.
TensorUpdate describe_tensor_update(const Update& update, std::size_t tensor) {
  const Layout& layout = update.layout();
  const TensorEntry& entry = layout.tensors()[tensor];
  TensorUpdate described{entry.name, layout.files()[entry.file].path, entry.dtype, entry.shape, entry.size};
  const std::optional<std::size_t> current = current_counterpart(update, tensor);
  if (!current) return described;
  const StepContents& before = update.before.contents.value();
  const TensorEntry& old = before.layout->tensors()[*current];
  if (old.dtype != entry.dtype || old.shape != entry.shape) return described;
  const std::uint64_t count = update.changes->changed_elements(tensor);
  if (before.items[*current] == update.contents.items[tensor]) {
    described.form = TensorUpdate::Form::unchanged;
  } else if (update.changes->old_checksum(tensor) == before.items[*current].checksum &&
             has_sparse_patch(update, tensor, count)) {
    described.form = TensorUpdate::Form::sparse;
    described.changed_elements = count;
    described.element_size = layout.items()[tensor].format.width;
  }
  return described;
}

}  // namespace

struct PreparedUpdate::State {
  std::shared_ptr<LocalCopy> copy;
  std::shared_ptr<const Update> update;
  const PullFolder& folder;
  std::vector<std::size_t> tensors;     // those of the layout that were not left out
  std::vector<TensorUpdate> described;  // of `tensors`; filled on demand, because that reads the journal

  std::size_t item_of(std::size_t tensor) const {
    copy->check_pending(*update);
    if (tensor >= tensors.size()) fail(ErrorClass::usage, "the update has only {} tensors", tensors.size());
    return tensors[tensor];
  }

  const std::vector<TensorUpdate>& describe() {
    while (described.size() < tensors.size())
      described.push_back(describe_tensor_update(*update, tensors[described.size()]));
    return described;
  }
};

const Pulled& PreparedUpdate::summary() const { return state_->update->summary; }

std::vector<TensorUpdate> PreparedUpdate::tensors() const {
  state_->copy->check_pending(*state_->update);
  return state_->describe();
}

void PreparedUpdate::read_sparse(std::size_t tensor, std::span<std::int64_t> indices,
                                 MutableByteView values) const {
  const std::size_t item = state_->item_of(tensor);
  const TensorUpdate& described = state_->describe()[tensor];
  if (described.form != TensorUpdate::Form::sparse || indices.size() != described.changed_elements ||
      values.size() != indices.size() * described.element_size) {
    fail(ErrorClass::usage, "tensor {} has no sparse update of that size", quote(described.name));
  }
  state_->update->changes->read_sparse(item, indices, values);
}

void PreparedUpdate::read_dense(std::size_t tensor, MutableByteView out) const {
  const std::size_t index = state_->item_of(tensor);
  const Update& update = *state_->update;
  const Item& item = update.layout().items()[index];
  if (out.size() != item.size)
    fail(ErrorClass::usage, "{} has {} bytes, not {}", update.layout().describe(index), item.size,
         out.size());
  const bool is_staged = update.action_of(item.file) == FileAction::replace;
  FilesOnDisk files(update.layout(), [&](const std::string& path) {
    return is_staged ? state_->folder.staged(path) : state_->folder.directory() / path;
  });
  update.changes->read_dense(index, files, out);
  if (checksum_of_item(out) != update.contents.items[index].checksum)
    fail(ErrorClass::wrong_base, "{} changed since the update was prepared", update.layout().describe(index));
}

void PreparedUpdate::commit() { state_->copy->commit(*state_->update); }

Puller::Puller(std::shared_ptr<Store> store, const fs::path& directory, PullerOptions options,
               Runtime runtime)
    : copy_(
          std::make_shared<LocalCopy>(std::move(store), directory, std::move(options), std::move(runtime))) {}

std::optional<PulledStep> Puller::held() const {
  return copy_->current() != nullptr ? std::optional(copy_->summary()) : std::nullopt;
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

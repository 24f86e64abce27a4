#include "pulsepack/step_reader.h"

#include <algorithm>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/runtime.h"
#include "base/text.h"
#include "chain/rebuild.h"
#include "pipeline/step_contents.h"
#include "pipeline/step_info.h"
#include "pipeline/step_part.h"
#include "pulsepack/advice.h"
#include "restore/store_reader.h"
#include "restore/tensor_ranges.h"
#include "tensors/names.h"
#include "tensors/tensor_checkpoint.h"

namespace pulsepack {
namespace {

// Looks the callback up at each notice, because resume() replaces the runtime.
ChainReader::Options with_notices_to(const Runtime& runtime, ChainReader::Options options) {
  options.on_notice = [&runtime](const Notice& notice) {
    notify(runtime, notice.kind, notice.text, notice.hints);
  };
  return options;
}

}  // namespace

StoreReader::StoreReader(std::shared_ptr<Store> opened, Runtime given, ChainReader::Options options,
                         OnOlderChain older)
    : store(std::move(opened)),
      runtime(std::move(given)),
      chain(Repository(store, runtime), with_notices_to(runtime, std::move(options))),
      on_older(older) {}

std::optional<Head> StoreReader::poll(const StepSelector& step) {
  std::optional<Head> head;
  bool has_chain = false;
  try {
    chain.with_chain(
        [&](const ChainView& view) {
          has_chain = true;
          const StepRecord record = view.select(step);
          head = {record.step, record.manifest.sha256};
        },
        on_older);
  } catch (const Error& error) {
    if (has_chain || error.error_class() != ErrorClass::not_found) throw;
  }
  return head;
}

void StoreReader::with_step(const StepSelector& step, const StepWork& work) {
  if (on_older == OnOlderChain::fail) return chain.with_step(step, work);
  bool has_run = false;
  const auto run = [&](const ChainView& view) {
    work(view, view.select(step));
    has_run = true;
  };
  chain.with_chain(run, on_older);
  if (!has_run) fail_older_chain();
}

void StoreReader::open_step(const StepSelector& step, const StepWork& work) {
  last_opened.reset();
  with_step(step, [&](const ChainView& view, const StepRecord& record) {
    work(view, record);
    last_opened.emplace(view, record);
  });
}

void StoreReader::read_step(const StepContents& step, const StepWork& work) {
  const Digest& manifest = step.ref.sha256;
  if (last_opened && last_opened->second.manifest.sha256 == manifest) {
    try {
      return work(last_opened->first, last_opened->second);
    } catch (const Error& error) {
      if (!can_replace(Supplier::store, error)) throw;
    }
  }
  try {
    open_step({.manifest = manifest}, work);
  } catch (const Error& error) {
    // Only a chain that lacks the step gives this hint, and an absent chain does not.
    if (error.error_class() != ErrorClass::not_found || error.hints() != Hints{Advice::list_steps}) throw;
    fail(ErrorClass::pruned, {Advice::list_steps}, "step {} was pruned while it was being read",
         number_of(step.manifest.step));
  }
}

void StoreReader::resume(std::shared_ptr<Store> opened, Runtime given) {
  last_opened.reset();
  store = std::move(opened);
  runtime = std::move(given);
  chain.continue_from(chain.last_seen(), Repository(store, runtime));
}

void fail_older_chain() {
  fail(ErrorClass::unavailable, "the store gave an older chain than before; try again");
}

struct StepReader::State {
  const Layout& layout() const { return *contents.layout; }

  void note_record(const StepRecord& record) {
    if (kept.empty() || record.dropped_files != dropped_files) kept = kept_items(layout(), record);
    dropped_files = record.dropped_files;
  }

  void read(const StepPart& part, const std::function<void(const Block&)>& take) {
    Workers workers(reader->runtime);
    reader->read_step(contents, [&](const ChainView& view, const StepRecord& record) {
      note_record(record);
      if (const std::size_t item = layout().item_of_file(part.file); !kept[item]) {
        ItemSet wanted(kept.size());
        wanted[item] = true;
        require_kept(layout(), record, wanted);
      }
      RebuildRequest request{
          record.serial, &part.contents, part.items, {"reading", Verification::digest, take}};
      request.placement = &part.placement;
      rebuild_step(view, std::move(request), workers);
    });
  }

  void read_file(std::uint32_t file, const std::function<void(const Block&)>& take) {
    read(part_for_file(contents, file, tensors_by_file[file]), take);
  }

  std::size_t number_of_tensor(const std::string& name) const {
    const auto found = tensor_numbers.find(name);
    if (found == tensor_numbers.end()) fail_absent("tensor", name);
    return found->second;
  }

  std::uint32_t number_of_file(const std::string& path) const {
    const std::optional<std::uint32_t> file = layout().find_file(path);
    if (!file || layout().files()[*file].kind == FileKind::empty_directory) fail_absent("file", path);
    return *file;
  }

  [[noreturn]] void fail_absent(std::string_view kind, std::string_view name) const {
    fail(ErrorClass::not_found, "step {} has no {} {}", number_of(contents.manifest.step), kind, quote(name));
  }

  std::shared_ptr<StoreReader> reader;
  StepContents contents;
  std::vector<FileRange> dropped_files;
  ItemSet kept;
  std::map<std::string, std::size_t> tensor_numbers;
  std::vector<std::vector<std::size_t>> tensors_by_file;
};

StepReader::StepReader(std::shared_ptr<Store> store, const StepSelector& step,
                       const std::optional<PublicKey>& trust, Runtime runtime)
    : StepReader(std::make_shared<StoreReader>(std::move(store), std::move(runtime),
                                               ChainReader::Options{trust}, OnOlderChain::fail),
                 step) {}

StepReader::StepReader(std::shared_ptr<StoreReader> reader, const StepSelector& step)
    : state_(std::make_shared<State>(State{std::move(reader)})) {
  State& state = *state_;
  state.reader->open_step(step, [&](const ChainView& view, const StepRecord& record) {
    state.contents = fetch_contents(view.repository(), view.identity().run, record);
    state.kept.clear();
    state.note_record(record);
  });
  state.tensors_by_file.resize(state.layout().files().size());
  for (std::size_t i = 0; i < state.layout().tensors().size(); ++i) {
    state.tensor_numbers.emplace(memory_name(state.layout(), i), i);
    state.tensors_by_file[state.layout().tensors()[i].file].push_back(i);
  }
}

StepInfo StepReader::step() const { return info_of(state_->contents); }

std::vector<StoredTensor> StepReader::tensors() const {
  const Layout& layout = state_->layout();
  std::vector<StoredTensor> tensors;
  for (const TensorEntry& entry : layout.tensors()) {
    tensors.push_back({memory_name(layout, tensors.size()), layout.files()[entry.file].path, entry.dtype,
                       entry.shape, entry.size});
  }
  return tensors;
}

std::vector<StoredFile> StepReader::files() const {
  const Layout& layout = state_->layout();
  std::vector<StoredFile> files;
  for (std::uint32_t i = 0; i < layout.files().size(); ++i) {
    if (layout.files()[i].kind != FileKind::empty_directory)
      files.push_back({layout.files()[i].path, layout.file_size(i), !state_->kept[layout.item_of_file(i)]});
  }
  return files;
}

TensorView StepReader::read_tensor(const std::string& name) {
  const std::size_t tensor = state_->number_of_tensor(name);
  TensorView view = allocate_tensor(state_->layout(), tensor);
  auto* memory = static_cast<std::uint8_t*>(const_cast<void*>(view.data));
  state_->read(part_for_tensor(state_->contents, tensor), [&](const Block& block) {
    kernels().copy_bytes(block.bytes, memory + block.place.item_offset);
  });
  return view;
}

Bytes StepReader::read_ranges(std::span<const TensorRange> ranges) {
  const Layout& layout = state_->layout();
  RangeTargets targets(layout);
  ItemSet wanted(layout.items().size());
  for (const TensorRange& range : ranges) {
    const std::size_t tensor = state_->number_of_tensor(range.name);
    targets.add(tensor, range.offset, range.out);
    wanted[tensor] = true;
  }
  const Spans blocks = targets.blocks();
  if (blocks.empty()) return {};
  DigestTable found;
  Workers workers(state_->reader->runtime);
  state_->reader->read_step(state_->contents, [&](const ChainView& view, const StepRecord& record) {
    state_->note_record(record);
    require_kept(layout, record, wanted);
    RebuildRequest request{record.serial,
                           &state_->contents,
                           wanted,
                           {"reading", Verification::digest, std::bind_front(&RangeTargets::take, &targets)}};
    request.only_blocks = &blocks;
    request.found = &found;
    rebuild_step(view, std::move(request), workers);
  });
  return write_receipt(layout, found);
}

void StepReader::check_receipts(std::span<const Bytes> receipts) const {
  check_receipts_of(state_->contents, receipts);
}

Bytes StepReader::read_file(const std::string& path) {
  const std::uint32_t file = state_->number_of_file(path);
  const Layout& layout = state_->layout();
  const std::size_t item = layout.item_of_file(file);
  const Digest& hash = state_->contents.items[item].hash;
  const bool is_small = layout.file_size(file) <= kBlockSize &&
                        layout.files()[file].kind == FileKind::opaque &&
                        layout.files()[file].segments.empty();
  auto& known = state_->reader->small_files;
  if (const auto last = known.find(path);
      is_small && state_->kept[item] && last != known.end() && last->second.first == hash)
    return last->second.second;
  Bytes bytes(layout.file_size(file));
  state_->read_file(
      file, [&](const Block& block) { kernels().copy_bytes(block.bytes, &bytes[block.place.file_offset]); });
  constexpr std::size_t kMostSmallFiles = 16;
  if (is_small && (known.size() < kMostSmallFiles || known.contains(path))) known[path] = {hash, bytes};
  return bytes;
}

void StepReader::copy_file(const std::string& path, const ByteSink& sink) {
  const std::uint32_t file = state_->number_of_file(path);
  const File spool = File::scratch(scratch_dir(state_->reader->runtime));
  state_->read_file(file, [&](const Block& block) { spool.write_at(block.place.file_offset, block.bytes); });
  const std::uint64_t size = state_->layout().file_size(file);
  Bytes piece;
  for (std::uint64_t done = 0; done < size; done += piece.size()) {
    throw_if_cancelled(state_->reader->runtime);
    piece.resize(std::min<std::uint64_t>(kBlockSize, size - done));
    spool.read_at(done, piece);
    sink(piece);
  }
}

void StepReader::resume(std::shared_ptr<Store> store, Runtime runtime) {
  state_->reader->resume(std::move(store), std::move(runtime));
}

}  // namespace pulsepack

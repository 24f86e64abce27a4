#include "runs/sample_run.h"

#include "checkpoint/local_checkpoint.h"
#include "pipeline/encode_blocks.h"
#include "pipeline/step_contents.h"
#include "repository/reachable.h"

namespace pulsepack::test {

SampleRun::SampleRun(std::uint64_t anchor_every, std::optional<SigningKey> key)
    : options{.writer = {.key = std::move(key)}, .anchor_every = anchor_every} {
  // The long names make the lists of tensors and files too large to be inlined.
  for (const char letter : {'a', 'b', 'c'})
    tensors_.push_back({std::string(400, letter), "BF16", {500}, random_bytes(1000, letter)});
}

void SampleRun::publish(std::uint64_t step) {
  for (TestTensor& tensor : tensors_) tensor.data[random_() % tensor.data.size()] ^= 1;
  const fs::path path = checkpoint(++serial_);
  write_bytes(path / "model.safetensors", safetensors_file(tensors_));
  write_bytes(path / "optimizer.pt", random_bytes(2000, random_()));
  for (const char letter : {'v', 'w', 'x', 'y', 'z'}) write_text(path / std::string(220, letter), "frozen");
  StepOptions step_options{.step = Step{step}, .rewind = true};
  if (serial_ > 1 && step > step_) step_options.base = checkpoint(serial_ - 1);
  Publisher(store, options, {.threads = 1}).publish(path, step_options);
  step_ = step;
}

void SampleRun::publish_through(std::uint64_t last_step) {
  while (step_ < last_step) publish(step_ + 1);
}

EdgeRecord SampleRun::add_edge(Serial base, Serial target, const EdgeShape& shape, bool replace) {
  const Runtime runtime{.threads = 1};
  const ChainView view = ChainView::load(Repository(*store), std::nullopt);
  StepRecord record = view.find_serial(target).value();
  if (replace)
    record = {record.serial, record.step, record.manifest, {}, record.abandoned, shape.dropped_files};
  LocalCheckpoint after(checkpoint(shape.bytes_from.value_or(target)));
  LocalCheckpoint before(checkpoint(base != kNoBase ? base : target));
  const Layout& layout = after.layout();
  const ItemSet items = kept_items(layout, record);
  Edge edge{.target = record.manifest.sha256, .block_count = layout.block_count()};
  if (base != kNoBase) {
    edge.base = view.find_serial(base).value().manifest.sha256;
    edge.base_block_count = layout.block_count();
    edge.spans = identity_spans(layout, items);
  }
  Attempt attempt(Repository(*store), view.chain().generation, runtime);
  attempt.set_may_be_referenced(true);
  EdgeWriter writer(attempt, kind_of(EdgeRecord{base}), record.step, shape.sizes);
  Workers workers(runtime);
  encode_blocks({{layout, items}, after, edge.spans, &before}, {}, workers,
                [&](const CodedBlock& coded, ByteView payload) { writer.add(coded, payload); });
  edge.packs = writer.finish_packs();
  if (shape.alter) shape.alter(edge);
  record.edges.push_back(writer.write_root(edge, base));
  if (replace) {
    const StepRecord old_record = view.find_serial(target).value();
    for (const EdgeRecord& old : old_record.edges) {
      for (const NamedObject& object : objects_of_edge(Repository(*store), old)) store->remove(object.key);
    }
  }
  edit_chain([&](const ChainView*, ChainEdit& edit) { edit.replaced[target] = record; });
  return record.edges.back();
}

void SampleRun::edit_chain(const ChainChange& change) {
  const Runtime runtime;
  ChainWriter writer(Repository(*store), options.writer, runtime);
  const ChainView view = writer.load();
  Attempt attempt(Repository(*store), view.chain().generation, runtime);
  for (const std::string& page : writer.commit(view, attempt, change)) store->remove(page);
}

void SampleRun::store_digest_pages() {
  const ChainView view = ChainView::load(Repository(*store), std::nullopt);
  StepRecord head = view.head();
  Manifest manifest = fetch_manifest(Repository(*store), view.identity().run, head);
  Attempt attempt(Repository(*store), view.chain().generation, {});
  attempt.set_may_be_referenced(true);
  for (Page& page : manifest.digest_pages) page = {attempt.put_new({ObjectKind::digest_page}, page.inlined)};
  store->remove(head.manifest.key);
  head.manifest = attempt.put_new({ObjectKind::manifest}, encode_manifest(manifest));
  edit_chain([&](const ChainView*, ChainEdit& edit) { edit.replaced[head.serial] = head; });
  add_edge(head.edges.front().base, head.serial, {}, true);
}

void SampleRun::publish_varied() {
  constexpr PackSizes kRunForEachBlock{.chunk = 1};
  constexpr FileRange kOptimizer{1, 1};
  const Serial first = serial_ + 1;
  const std::uint64_t start = step_;
  publish_through(start + 5);
  publish(start + 4);
  publish_through(start + 7);
  store_digest_pages();
  add_edge(first, first + 1, {.dropped_files = {kOptimizer}}, true);
  add_edge(first + 1, first + 2, {kRunForEachBlock}, true);
  add_edge(first, first + 5);
  add_edge(kNoBase, first + 6, {{.chunk = 1, .pack = 2500}});
  store->remove(store->key_ending(".spare"));
}

Keys bad_objects(const Damage& damage) {
  Keys keys;
  for (const Fault& fault : damage.faults) keys.insert(fault.object);
  return keys;
}

std::vector<std::uint64_t> lost_numbers(const Damage& damage) {
  std::vector<std::uint64_t> numbers;
  for (const LostStep& lost : damage.lost_steps) numbers.push_back(number_of(lost.step));
  return numbers;
}

}  // namespace pulsepack::test

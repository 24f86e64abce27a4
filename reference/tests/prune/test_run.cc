#include "prune/test_run.h"

#include <fmt/core.h>

#include "chain/chain_reader.h"
#include "chain/rebuild.h"
#include "pulsepack/verify.h"

namespace pulsepack::test {
namespace {

class TreeCheckpoint final : public Checkpoint {
 public:
  explicit TreeCheckpoint(const Tree& tree) : tree_(tree) {
    std::vector<FileEntry> files;
    for (const auto& [path, bytes] : tree) files.push_back({path, FileKind::opaque, bytes.size()});
    layout_ = Layout(std::move(files), {});
  }

  const Layout& layout() const override { return layout_; }
  ByteView read(std::uint64_t block, MutableByteView) override {
    const BlockPlace place = layout_.place_of(block);
    return ByteView(tree_.at(layout_.files()[place.file].path)).subspan(place.file_offset, place.size);
  }

 private:
  const Tree& tree_;
  Layout layout_;
};

}  // namespace

Runtime quick_runtime() {
  return {.threads = 1, .sleep = [](std::chrono::milliseconds) {}};
}

Numbers numbers(std::uint64_t first, std::uint64_t last) {
  Numbers all;
  while (first <= last) all.push_back(first++);
  return all;
}

TestRun::TestRun(std::size_t weights_size) : files{{"weights", random_bytes(weights_size, 0)}} {}

Runtime TestRun::runtime() {
  Runtime runtime = quick_runtime();
  runtime.on_notice = [this](const Notice& notice) { notices.emplace_back(with_advice(notice)); };
  return runtime;
}

Published TestRun::publish(StepPublisher& publisher, std::uint64_t step) {
  Bytes& weights = files.at("weights");
  // As in training, the same few places keep changing, so that merged deltas have something to save.
  for (int i = 0; i < 20; ++i) ++weights[random_() % 64 * (weights.size() / 64)];
  if (optimizer_size != 0) files["optimizer.pt"] = random_bytes(optimizer_size, random_());
  const std::string id = std::to_string(published_.size());
  published_.push_back(files);
  TreeCheckpoint checkpoint(files);
  const auto open_base = [&](const StepContents&) {
    return offers_base ? std::make_shared<TreeCheckpoint>(published_[published_.size() - 2]) : nullptr;
  };
  return publisher.publish(
      checkpoint, {.step = Step{step}, .metadata = {{"id", id}}, .rewind = !inserts, .insert = inserts},
      {open_base}, {save});
}

Published TestRun::publish(std::uint64_t step) {
  StepPublisher publisher(connect(), options, runtime());
  return publish(publisher, step);
}

void TestRun::publish_steps(std::uint64_t first, std::uint64_t last) {
  for (const std::uint64_t step : numbers(first, last)) publish(step);
}

void TestRun::add_many_files(char letter) {
  for (int i = 0; i < 40; ++i) files[fmt::format("{}/{}", std::string(40, letter), i)] = {};
}

Pruned TestRun::prune(const Retention& retention) {
  return pulsepack::prune(*connect(), {.retention = retention}, runtime());
}

Pruned TestRun::sweep(Sweep kind) {
  return pulsepack::prune(*connect(), {.retention = Retention{}, .sweep = kind}, quick_runtime());
}

std::vector<KeptStep> TestRun::history() { return read_history(*connect()).steps; }

Numbers TestRun::steps() {
  Numbers steps;
  for (const KeptStep& step : history()) steps.push_back(number_of(step.step));
  return steps;
}

Numbers TestRun::anchors() {
  Numbers steps;
  for (const KeptStep& step : history()) {
    if (step.anchor_size) steps.push_back(number_of(step.step));
  }
  return steps;
}

std::map<std::string, std::uint64_t> TestRun::objects() {
  std::map<std::string, std::uint64_t> sizes;
  store.list("", [&](const ListedObject& object) { sizes[object.key] = object.size; });
  return sizes;
}

std::uint64_t TestRun::stored_size() {
  std::uint64_t total = 0;
  for (const auto& [key, size] : objects()) total += key.ends_with(".spare") ? 0 : size;
  return total;
}

std::string TestRun::key_ending(std::string_view suffix) {
  for (const auto& [key, size] : objects()) {
    if (key.ends_with(suffix)) return key;
  }
  throw std::out_of_range("no key ends in " + std::string(suffix));
}

const Tree& TestRun::published_as(const KeptStep& step) const {
  return published_.at(std::stoul(step.metadata.at("id")));
}

testing::AssertionResult TestRun::is_intact() {
  const std::shared_ptr<HookedStore> reader = connect();
  for (const KeptStep& step : history()) {
    const Tree& published = published_as(step);
    const Tree found = rebuild(*reader, {.manifest = step.manifest}).files;
    bool right = found.size() + step.pruned_files == published.size();
    for (const auto& [path, bytes] : found) right = right && published.at(path) == bytes;
    if (!right) return testing::AssertionFailure() << "step " << number_of(step.step) << " has wrong files";
  }
  const Damage damage = verify(*reader, {.deep = true}, quick_runtime()).damage;
  if (!damage.empty()) return testing::AssertionFailure() << damage.faults.front().message;
  return testing::AssertionSuccess();
}

testing::AssertionResult TestRun::is_tidy() {
  if (testing::AssertionResult intact = is_intact(); !intact) return intact;
  const auto before = objects();
  sweep();
  for (const auto& [key, size] : before) {
    if (!key.starts_with("pages/") && !store.find(key))
      return testing::AssertionFailure() << key << " was left behind";
  }
  return testing::AssertionSuccess();
}

Rebuilt rebuild(Store& store, const StepSelector& selector) {
  const Runtime runtime = quick_runtime();
  Workers workers(runtime);
  Rebuilt rebuilt;
  ChainReader(Repository(store), {}).with_chain([&](const ChainView& view) {
    const StepRecord record = view.select(selector);
    const StepContents contents = fetch_contents(Repository(store), view.identity().run, record);
    const std::vector<FileEntry>& files = contents.layout->files();
    const ItemSet kept = kept_items(*contents.layout, record);
    rebuilt.files.clear();
    for (std::size_t i = 0; i < files.size(); ++i) {
      if (kept[i]) rebuilt.files[files[i].path].resize(files[i].own_size);
    }
    const auto write = [&](const Block& visited) {
      std::ranges::copy(visited.bytes,
                        &rebuilt.files.at(files[visited.place.file].path)[visited.place.file_offset]);
    };
    rebuilt.hops =
        rebuild_step(view, {record.serial, &contents, kept, {.process = write}}, workers).hops.size();
  });
  return rebuilt;
}

}  // namespace pulsepack::test

// Prepare and commit as an inference engine uses them.
#include "pull/pull_fixture.h"

namespace pulsepack::test {
namespace {

using Form = TensorUpdate::Form;

class Engine : public PullFixture {
 protected:
  Engine() { make_finite(); }

  // Random bytes hold NaNs, which would make every patch dense.
  void make_finite() {
    for (TestTensor& tensor : model.tensors) {
      for (std::size_t at = 1; at < tensor.data.size(); at += 2) tensor.data[at] &= 0xBF;
    }
  }

  // Applies the next update to `weights`, commits it, and returns the form of each tensor.
  std::vector<Form> advance(Puller& puller) {
    PreparedUpdate update = puller.prepare().value();
    std::vector<Form> forms;
    for (const TensorUpdate& tensor : update.tensors()) {
      Bytes dense(tensor.size);
      update.read_dense(forms.size(), dense);
      if (tensor.form == Form::dense) weights[tensor.name] = dense;
      if (tensor.form == Form::sparse) scatter(update, forms.size(), tensor);
      EXPECT_TRUE(weights[tensor.name] == dense) << tensor.name;
      forms.push_back(tensor.form);
    }
    update.commit();
    for (const TestTensor& tensor : model.tensors) EXPECT_TRUE(weights[tensor.name] == tensor.data);
    return forms;
  }

  void scatter(const PreparedUpdate& update, std::size_t index, const TensorUpdate& tensor) {
    std::vector<std::int64_t> indices(tensor.changed_elements);
    Bytes values(indices.size() * tensor.element_size);
    update.read_sparse(index, indices, values);
    EXPECT_TRUE(std::ranges::is_sorted(indices));
    for (std::size_t i = 0; i < indices.size(); ++i) {
      std::memcpy(&weights[tensor.name].at(indices[i] * tensor.element_size),
                  &values[i * tensor.element_size], tensor.element_size);
    }
  }

  std::map<std::string, Bytes> weights;
};

TEST_F(Engine, GetsEachTensorInItsCheapestForm) {
  model = DriftingModel(600'000);
  model.tensors.push_back({"x.packed", "F4", {2, 64}, random_bytes(64, 9)});
  model.tensors.push_back({"y.wide", "F32", {2, 32}, random_bytes(256, 9)});
  make_finite();
  publish(1, model.one_file());
  Puller puller(store, dir);
  EXPECT_THAT(advance(puller), testing::Each(Form::dense));

  const Bytes frozen = model.tensors[0].data;
  model.drift().tensors[0].data = frozen;
  model.tensors[2].data = random_bytes(frozen.size(), 99);
  model.tensors[3].dtype = "BF16";
  publish(2, model.one_file());
  EXPECT_THAT(advance(puller), testing::ElementsAre(Form::unchanged, Form::sparse, Form::dense, Form::sparse,
                                                    Form::dense, Form::sparse));
  model.tensors[5].shape = {32, 2};
  publish(3, model.one_file());
  EXPECT_EQ(advance(puller).back(), Form::dense);
  publish(4, model.two_shards());
  EXPECT_THAT(advance(puller), testing::Each(Form::unchanged));
}

TEST_F(Engine, GetsRightWeightsAfterARewindAndFromFilesThatSomeoneChanged) {
  publish_run(1, 2);
  Puller puller(store, dir, {.overwrite = true});
  advance(puller);
  publish(2, model.drift().one_file(), true);
  EXPECT_THAT(advance(puller), testing::Each(Form::sparse));
  // The files are then nearer to the next step than the engine is.
  write_tree(dir, model.drift().one_file());
  publish_run(3, 3);
  EXPECT_THAT(advance(puller), testing::Each(Form::dense));
}

// Covers LOC-4.
TEST_F(Engine, PrepareChangesNothingAndCommitNeedsNoStore) {
  publish_run(1, 2);
  pull_to(1);
  Puller puller(store, dir);
  PreparedUpdate replaced = puller.prepare().value();
  PreparedUpdate update = puller.prepare().value();
  EXPECT_TRUE(holds(steps[1]));
  EXPECT_EQ(puller.held().value().step, Step{1});
  EXPECT_ERROR(usage, "a later prepare", replaced.commit());
  EXPECT_ERROR(usage, "no sparse update of that size", update.read_sparse(0, {}, {}));
  EXPECT_ERROR(usage, "only 4 tensors", update.read_dense(4, {}));
  store->reads.clear();
  update.commit();
  EXPECT_TRUE(store->reads.empty());
  EXPECT_TRUE(holds(steps[2]));
  EXPECT_EQ(puller.held(), update.summary().now);
  EXPECT_ERROR(usage, "committed already", update.commit());
}

TEST_F(Engine, AFileThatChangesAfterPrepareStopsTheCommitBeforeItWrites) {
  publish_run(1, 2);
  pull_to(1);
  Puller puller(store, dir);
  PreparedUpdate update = puller.prepare().value();
  flip_byte(dir / "model.safetensors", 1001);
  const Tree changed = read_tree(dir);
  Bytes dense(model.tensors[0].data.size());
  EXPECT_ERROR(wrong_base, "changed since", update.read_dense(0, dense));
  EXPECT_ERROR(wrong_base, "changed while step 2", update.commit());
  EXPECT_TRUE(holds(changed));
  puller.prepare().value().commit();
  EXPECT_TRUE(holds(steps[2]));
}

TEST_F(Engine, AnIdlePollIsOneRequestAndReadsNoFileYetNoticesDamage) {
  publish_run(1, 1);
  unsigned blocks_read = 0;
  Puller puller(store, dir, {}, {.on_progress = [&](const Progress&) { ++blocks_read; }});
  puller.prepare().value().commit();
  EXPECT_GT(std::exchange(blocks_read, 0), 0U);
  store->reads.clear();
  EXPECT_FALSE(puller.prepare());
  EXPECT_THAT(store->reads, testing::ElementsAre("chain"));
  EXPECT_EQ(blocks_read, 0U);
  flip_byte(dir / "model.safetensors", 1001);
  puller.prepare().value().commit();
  EXPECT_TRUE(holds(steps[1]));
}

}  // namespace
}  // namespace pulsepack::test

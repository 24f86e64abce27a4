// Nothing takes a manifest's word for a plain hash (DIG-3).
#include "pulsepack/compare.h"
#include "pulsepack/pull.h"
#include "pulsepack/repair.h"
#include "pulsepack/step_reader.h"
#include "runs/editing_run.h"
#include "runs/sample_run.h"

namespace pulsepack::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

const std::vector<Segment> kCuts{{100, 5000}, {5100, 3}, {70'000, kBlockSize + 7}};

Tree model(unsigned seed, std::size_t size = kBlockSize + 80'000) {
  return {{"model.pt", random_bytes(size, seed)}, {"notes.txt", {'a'}}};
}

// A faulty publisher's source, which gives its first file another plain hash.
class MisstatingSource final : public StepSource {
 public:
  MisstatingSource(Checkpoint& checkpoint, const Digest& stated, Workers& workers)
      : honest_(checkpoint, {checkpoint.layout(), all_items(checkpoint.layout())}, encoding_, workers),
        stated_(stated) {}

  const Layout& layout() const override { return honest_.layout(); }
  void check_unchanged() const override {}
  DigestTable hash_blocks(DigestScheme scheme) override { return misstated(honest_.hash_blocks(scheme)); }
  PackedBlocks pack_blocks(const PackJob& job, Attempt& attempt) override {
    PackedBlocks packed = honest_.pack_blocks(job, attempt);
    packed.encoded.digests = misstated(std::move(packed.encoded.digests));
    return packed;
  }

 private:
  DigestTable misstated(DigestTable found) const {
    if (found.plain_hashes().contains(0)) found.set_plain_hash(0, stated_);
    return found;
  }

  EncodingOptions encoding_;
  LocalStepSource honest_;
  Digest stated_;
};

class PlainHash : public testing::Test {
 protected:
  // Publishes `tree` with the plain hash of `stated`. Without segments the file is plain.
  Published publish(std::uint64_t step, const Tree& tree, const Tree& stated,
                    const std::vector<Segment>& segments = kCuts, bool rewinds = false) {
    Workers workers(run.runtime);
    LocalCheckpoint other(run.save(stated));
    LocalCheckpoint checkpoint(run.save(tree));
    std::vector<FileEntry> files = checkpoint.layout().files();
    files[0].segments = segments;
    checkpoint.cut_as(files);
    MisstatingSource source(checkpoint, hash_items(other, DigestScheme::sha256, workers)[0].hash, workers);
    return StepPublisher(run.store, run.options, run.runtime)
        .publish(source, {.step = Step{step}, .rewind = rewinds}, {}, {});
  }

  // As a trainer's folder, which is compared with the store in another way than one checkpoint.
  void publish_folder(const Tree& tree) {
    const fs::path folder = run.new_path();
    fs::create_directory(folder);
    fs::rename(run.save(tree), folder / "step-1");
    Publisher(run.store, run.options, run.runtime).publish_all(std::vector{folder});
  }

  EditingRun run;
  const Tree real = model(1);
  const Tree claimed = model(2);
};

TEST_F(PlainHash, IsTheSameHoweverTheFileIsCut) {
  std::vector<Segment> many;
  for (std::uint64_t at = 1; at < 2 * kBlockSize; at += 9001) many.push_back({at, 9000});
  const std::vector<std::vector<Segment>> cuts{
      {{0, 2 * kBlockSize}}, {{kBlockSize, 1}}, {{1, kBlockSize - 1}}, {many.begin(), many.end() - 1}};
  run.runtime.threads = 4;
  std::uint64_t step = 0;
  for (const std::vector<Segment>& segments : cuts) {
    const Tree tree = model(1, 2 * kBlockSize + step % 2);
    const Published published = publish(++step, tree, tree, segments);
    EXPECT_EQ(restore(*run.store, run.new_path(), {}, run.runtime).digests, published.digests);
    EXPECT_THAT(bad_objects(deep_damage(*run.store)), IsEmpty());
  }
}

TEST_F(PlainHash, AFalseOneGivesNoResult) {
  publish(1, real, real);
  const fs::path copy = run.new_path();
  pull(run.store, copy, {}, {}, run.runtime);
  // The file has not changed, so neither what was pulled nor what was verified may excuse the check.
  publish(2, real, claimed);
  const fs::path out = run.new_path();
  EXPECT_ERROR(mismatch, "false hash for 'model.pt'", restore(*run.store, out, {}, run.runtime));
  EXPECT_FALSE(fs::exists(out));
  EXPECT_ERROR(mismatch, "false hash", pull(run.store, copy, {}, {}, run.runtime));
  EXPECT_EQ(Puller(run.store, copy).held().value().step, Step{1});
  EXPECT_ERROR(mismatch, "false hash", StepReader(run.store).read_file("model.pt"));
  EXPECT_ERROR(mismatch, "false hash", verify_step(*run.store, {.against = run.save(claimed)}));
  EXPECT_THAT(run.notices, IsEmpty()) << "no other path was tried";

  publish(3, model(3), model(3));
  publish(4, model(4), claimed);
  for (const Damage& damage : {deep_damage(*run.store), repair(*run.store).damage}) {
    EXPECT_EQ(damage.error_class(), ErrorClass::mismatch);
    EXPECT_THAT(bad_objects(damage), testing::SizeIs(2));
    EXPECT_THAT(lost_numbers(damage), ElementsAre(2, 4));
  }
  EXPECT_EQ(run.restored(3), model(3));
}

TEST_F(PlainHash, WhatDoesNotCheckItReportsNoCheckpointDigest) {
  publish(1, real, claimed);
  const RestoreOptions fast{.verification = Verification::checksum};
  EXPECT_EQ(restore(*run.store, run.new_path(), fast).digests, CheckedDigests{});
  EXPECT_FALSE(restore(*run.store, run.new_path(), {.exclude = {"*.pt"}}).digests.checkpoint);
  const fs::path copy = run.new_path();
  EXPECT_EQ(pull(run.store, copy, {}, {{.verification = Verification::checksum}}).now.digests,
            CheckedDigests{});
  EXPECT_EQ(read_tree(copy), real);
  EXPECT_EQ(Puller(run.store, copy).held().value().digests, CheckedDigests{});
  EXPECT_ERROR(mismatch, "false hash", pull(run.store, copy));
}

TEST_F(PlainHash, AFalseOneDoesNotMakeACheckpointPublished) {
  publish(1, real, claimed);
  run.tag("best", 1);
  EXPECT_ERROR(conflict, "step 1", publish(1, claimed, claimed));
  EXPECT_ERROR(conflict, "step 1", publish(1, claimed, claimed, {}));
  EXPECT_FALSE(publish(1, claimed, claimed, kCuts, true).was_there);
  EXPECT_EQ(run.steps(), "(1):best 1");
  EXPECT_EQ(run.restored(), claimed);
}

TEST_F(PlainHash, AFalseOneDoesNotCostATrainerItsSave) {
  publish(1, real, claimed);
  EXPECT_ERROR(conflict, "", publish_folder(claimed));
}

TEST_F(PlainHash, ATrueOneIsRecognisedWithoutADownloadWhereTheCutsAllow) {
  publish(1, real, real);
  EXPECT_TRUE(publish(1, real, real).was_there);
  publish_folder(real);
  EXPECT_EQ(run.store->pack_bytes_read, 0);
  EXPECT_TRUE(publish(1, real, real, {}).was_there);
  EXPECT_EQ(run.steps(), "1");
}

TEST_F(PlainHash, AFalseOneDoesNotLetPullOverwriteACheckpoint) {
  publish(1, real, claimed);
  publish(2, model(3), model(3));
  publish(3, model(4), model(4));
  const fs::path mine = run.save(claimed);
  EXPECT_ERROR(usage, "another checkpoint", pull(run.store, mine));
  EXPECT_EQ(read_tree(mine), claimed);
  EXPECT_EQ(pull(run.store, run.save(model(3))).now.step, Step{3});
}

TEST_F(PlainHash, AFalseOneDoesNotMakeTwoStepsEqual) {
  publish(1, real, claimed);
  publish(2, claimed, claimed);
  publish(3, claimed, claimed, {});
  EXPECT_EQ(compare_steps(*run.store, {Step{1}}, {Step{2}}).files.size(), 1);
  EXPECT_ERROR(mismatch, "false hash", compare_steps(*run.store, {Step{1}}, {Step{3}}));
  EXPECT_THAT(compare_steps(*run.store, {Step{2}}, {Step{3}}).files, IsEmpty());
}

}  // namespace
}  // namespace pulsepack::test

#include "repository/reachable.h"
#include "runs/sample_run.h"

namespace pulsepack::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::set<Digest> steps_that_do_not_rebuild(Store& store, const std::vector<StepRecord>& records) {
  std::set<Digest> failed;
  for (const StepRecord& record : records) {
    try {
      verify_step(store, {.step = {.manifest = record.manifest.sha256}}, {.threads = 1});
    } catch (const Error&) {
      failed.insert(record.manifest.sha256);
    }
  }
  return failed;
}

std::set<Digest> lost_manifests(const Damage& damage) {
  std::set<Digest> lost;
  for (const LostStep& step : damage.lost_steps) lost.insert(step.manifest);
  return lost;
}

// Makes serial 3 the oldest step, as pruning would.
void prune_to_serial_3(SampleRun& run) {
  const std::vector<StepRecord> records = ChainView::load(Repository(*run.store), std::nullopt).all_records();
  run.add_edge(kNoBase, 3, {}, true);
  run.edit_chain([](const ChainView*, ChainEdit& edit) { edit.replaced = {{1, {}}, {2, {}}}; });
  for (const StepRecord& record : {records[0], records[1]}) {
    for (const NamedObject& object : objects_of_edge(Repository(*run.store), record.edges[0]))
      run.store->remove(object.key);
    run.store->remove(record.manifest.key);
  }
}

TEST(Verify, CountsEveryObjectOfAnIntactStore) {
  SampleRun run;
  run.publish_varied();
  std::uint64_t size = 0;
  for (const auto& [key, bytes] : run.store->contents()) size += bytes.size();
  for (const bool deep : {false, true}) {
    const Verified verified = verify(*run.store, {.deep = deep});
    EXPECT_THAT(bad_objects(verified.damage), IsEmpty());
    EXPECT_THAT(verified.damage.lost_steps, IsEmpty());
    EXPECT_EQ(verified.steps, 9);
    EXPECT_EQ(verified.objects, run.store->contents().size());
    EXPECT_EQ(verified.size, size);
  }
}

// Covers MIR-1.
TEST(Verify, TheLostStepsAreThoseThatAReaderCannotRebuild) {
  SampleRun run;
  run.publish_varied();
  const Tree intact = run.store->contents();
  const std::vector<StepRecord> records = ChainView::load(Repository(*run.store), std::nullopt).all_records();
  for (const auto& [key, bytes] : intact) {
    if (key == kChainKey) continue;
    for (const std::string_view harm : {"first byte", "last byte", "cut", "removed"}) {
      SCOPED_TRACE(key + ": " + std::string(harm));
      run.store->set_contents(intact);
      if (harm == "cut") run.store->put(key, ByteView(bytes).first(bytes.size() - 1));
      if (harm == "removed") run.store->remove(key);
      if (harm.ends_with("byte")) run.store->flip_bit(key, harm == "first byte" ? 0 : bytes.size() * 8 - 1);
      const Damage damage = deep_damage(*run.store);
      ASSERT_THAT(bad_objects(damage), ElementsAre(key));
      EXPECT_EQ(damage.error_class(), harm == "removed" ? ErrorClass::missing : ErrorClass::corrupt);
      EXPECT_EQ(lost_manifests(damage), steps_that_do_not_rebuild(*run.store, records));
      if (!harm.ends_with("byte")) {
        EXPECT_THAT(bad_objects(verify(*run.store).damage), ElementsAre(key));
      }
    }
  }
}

TEST(Verify, GoesOnPastTheFirstFault) {
  SampleRun run(3);
  run.publish_through(9);
  const Keys harmed = {run.store->key_ending("step2.delta"), run.store->key_ending("step5.manifest"),
                       run.store->key_ending("step9.pack")};
  for (const std::string& key : harmed) run.store->remove(key);
  for (const bool deep : {false, true}) {
    const Damage damage = verify(*run.store, {.deep = deep}).damage;
    EXPECT_EQ(bad_objects(damage), harmed);
    EXPECT_THAT(lost_numbers(damage), ElementsAre(2, 3, 5, 9));
  }
}

TEST(Verify, DeepFindsAnIntactEdgeThatGivesWrongBytes) {
  for (const Serial base : {kNoBase, Serial{1}}) {
    SampleRun run;
    run.publish_through(4);
    const EdgeRecord wrong = run.add_edge(base, 3, {.bytes_from = 2});
    EXPECT_TRUE(verify(*run.store).damage.empty());
    const Damage damage = deep_damage(*run.store);
    ASSERT_THAT(bad_objects(damage), ElementsAre(wrong.root.key));
    EXPECT_EQ(damage.error_class(), ErrorClass::mismatch);
    EXPECT_THAT(damage.lost_steps, IsEmpty());
  }
}

// Covers EDG-2, EDG-3, EDG-13, EDG-17.
TEST(Verify, FindsEdgesThatBreakTheRules) {
  SampleRun run;
  run.publish_through(3);
  const Tree intact = run.store->contents();
  const std::vector<std::pair<std::string, std::function<void(Edge&)>>> cases = {
      {"joins other steps", [](Edge& edge) { edge.base = edge.target; }},
      {"joins other steps", [](Edge& edge) { edge.target = {}; }},
      {"blocks in step 3", [](Edge& edge) { ++edge.block_count; }},
      {"blocks in step 1", [](Edge& edge) { ++edge.base_block_count; }},
      {"needs a base", [](Edge& edge) { edge.spans.clear(); }},
      {"in two packs", [](Edge& edge) { edge.packs.push_back(edge.packs.front()); }}};
  for (const auto& [words, alter] : cases) {
    run.store->set_contents(intact);
    const EdgeRecord bad = run.add_edge(1, 3, {.alter = alter});
    const Damage damage = deep_damage(*run.store);
    ASSERT_THAT(bad_objects(damage), ElementsAre(bad.root.key)) << words;
    EXPECT_EQ(damage.error_class(), ErrorClass::malformed);
    EXPECT_THAT(damage.faults[0].message, HasSubstr(words));
  }
}

// Covers CHN-5, CHN-7, CHN-8.
TEST(Verify, FindsRecordsThatBreakTheRules) {
  SampleRun run;
  run.publish_through(32);
  run.publish(32);
  run.publish_through(50);
  const Tree intact = run.store->contents();
  const auto damage_after = [&](Serial serial, const std::function<void(std::optional<StepRecord>&)>& alter) {
    run.store->set_contents(intact);
    run.edit_chain([&](const ChainView* view, ChainEdit& edit) {
      alter(edit.replaced[serial] = view->find_serial(serial));
    });
    const Damage damage = verify(*run.store).damage;
    return damage.empty() ? "" : damage.faults[0].message;
  };
  EXPECT_THAT(damage_after(32, [](auto& record) { record->abandoned = false; }),
              HasSubstr("chain: step 32 is repeated"));
  EXPECT_THAT(damage_after(7, [](auto& record) { record.reset(); }), HasSubstr("serial 7"));
  EXPECT_THAT(damage_after(7,
                           [](auto& record) {
                             record->dropped_files = {{6, 2}};
                           }),
              HasSubstr("drops a file"));
}

TEST(Verify, ALostPageLosesItsStepsAndThoseThatBuildOnThem) {
  SampleRun run(32);
  run.publish_through(50);
  run.add_edge(kNoBase, 34);
  const std::vector<StepRecord> records = ChainView::load(Repository(*run.store), std::nullopt).all_records();
  run.store->remove(run.store->key_ending(".page"));
  const Damage damage = deep_damage(*run.store);
  ASSERT_EQ(damage.lost_ranges.size(), 1);
  EXPECT_EQ(damage.lost_ranges[0].highest, Step{32});
  EXPECT_EQ(damage.faults.size(), 1);
  // Step 33 has a delta from the lost page, and an anchor.
  EXPECT_THAT(damage.lost_steps, IsEmpty());
  EXPECT_THAT(steps_that_do_not_rebuild(*run.store, {records[32], records[49]}), IsEmpty());
}

TEST(Verify, DeepReadsEachPackOnceHoweverLongTheRun) {
  SampleRun run;
  run.publish_through(20);
  for (const Serial base : {1, 5, 9}) run.add_edge(base, 17);
  std::map<std::string, int> reads;
  run.store->before_in_turn([&](std::string_view request, const std::string& key) {
    if (request == "get") ++reads[key];
  });
  EXPECT_TRUE(deep_damage(*run.store).empty());
  EXPECT_EQ(reads.size(), run.store->keys().size() - run.store->keys(".spare").size());
  // A manifest is read once, and then once for each of the four edges that it has at most.
  for (const auto& [key, count] : reads) EXPECT_LE(count, key.ends_with(".pack") ? 1 : 5) << key;
}

// Covers MIR-2.
TEST(Verify, NeitherPruningNorAnOutageAtAnyMomentIsDamage) {
  SampleRun run;
  run.publish_through(5);
  const Tree intact = run.store->contents();
  for (const bool deep : {false, true}) {
    for (int moment = 0, calls = 1; moment < calls; ++moment) {
      const auto at_the_moment = [&](const std::function<void()>& event) {
        run.store->set_contents(intact);
        calls = 0;
        run.store->before_in_turn([&, event](std::string_view, const std::string&) {
          if (calls++ == moment) event();
        });
      };
      at_the_moment([] { throw Error(ErrorClass::unavailable, "the network is down"); });
      EXPECT_ERROR(unavailable, "down", verify(*run.store, {.deep = deep})) << moment;
      at_the_moment([&] { prune_to_serial_3(run); });
      const Damage damage = verify(*run.store, {.deep = deep}).damage;
      EXPECT_THAT(bad_objects(damage), IsEmpty()) << moment;
      EXPECT_THAT(damage.lost_steps, IsEmpty()) << moment;
      run.store->set_contents(intact);
      calls = 0;
      run.store->before_in_turn([&](std::string_view, const std::string&) { ++calls; });
      verify(*run.store, {.deep = deep});
    }
  }
}

TEST(Verify, DamageIsReportedWhileAWriterKeepsCommitting) {
  SampleRun run;
  run.publish_through(3);
  const std::string pack = run.store->key_ending("step3.pack");
  run.store->remove(pack);
  run.store->before_in_turn([&](std::string_view, const std::string& key) {
    if (key == kChainKey) run.edit_chain([](const ChainView*, ChainEdit&) {});
  });
  EXPECT_THAT(bad_objects(deep_damage(*run.store)), ElementsAre(pack));
}

TEST(VerifyStep, NamesWhatDiffersFromACheckpointButNotAPrunedFile) {
  SampleRun run;
  run.publish_varied();
  const auto differences = [&](std::uint64_t step, Serial serial) {
    return verify_step(*run.store, {.step = {Step{step}}, .against = run.checkpoint(serial)}).differences;
  };
  EXPECT_THAT(differences(3, 3), IsEmpty());
  EXPECT_EQ(differences(3, 4).size(), 4);
  for (const Serial serial : {2, 3})
    fs::rename(run.checkpoint(serial) / "optimizer.pt", run.checkpoint(serial) / "o");
  EXPECT_THAT(differences(3, 3),
              ElementsAre(HasSubstr("only in the store"), HasSubstr("only in the checkpoint")));
  fs::remove(run.checkpoint(2) / "o");
  EXPECT_THAT(differences(2, 2), IsEmpty());
}

}  // namespace
}  // namespace pulsepack::test

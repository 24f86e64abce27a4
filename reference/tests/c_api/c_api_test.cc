#include <cstring>
#include <thread>

#include "pulsepack/history.h"
#include "pulsepack/pulsepack.h"
#include "pulsepack/tensors.h"
#include "support/helpers.h"

namespace pulsepack::test {
namespace {

using testing::HasSubstr;

#define ASSERT_OK(call) ASSERT_EQ(call, PULSEPACK_OK) << pulsepack_error_message()
#define EXPECT_STATUS(status, text, call)    \
  EXPECT_EQ(call, PULSEPACK_ERROR_##status); \
  EXPECT_THAT(pulsepack_error_message(), HasSubstr(text))
#define EXPECT_NULL_REFUSED(call) EXPECT_STATUS(USAGE, "must not be NULL", call)

// Owns a handle, and converts to both of the ways in which the ABI takes one.
template <typename T, void (*Free)(T*)>
struct Owned {
  ~Owned() { reset(); }
  void reset() { Free(std::exchange(handle, nullptr)); }
  operator T*() const { return handle; }
  T** out() {
    reset();
    return &handle;
  }
  T* handle = nullptr;
};
using CTensors = Owned<pulsepack_tensors, pulsepack_tensors_free>;
using CDelta = Owned<pulsepack_delta, pulsepack_delta_free>;
using CPublisher = Owned<pulsepack_publisher, pulsepack_publisher_free>;
using CFollower = Owned<pulsepack_follower, pulsepack_follower_free>;
using CUpdate = Owned<pulsepack_update, pulsepack_update_free>;

constexpr std::uint64_t kCount = 20'000;

struct Model {
  explicit Model(int read_only = 0) {
    for (pulsepack_tensor& tensor : list) tensor.read_only = read_only;
    EXPECT_EQ(pulsepack_tensors_new(list, 2, tensors.out()), PULSEPACK_OK);
  }

  std::vector<float> weight = std::vector<float>(kCount, 1);
  float scale = 2;
  pulsepack_tensor list[2] = {{"scale", "F32", nullptr, 0, &scale, 4},
                              {"weight", "F32", &kCount, 1, weight.data(), kCount * 4}};
  CTensors tensors;
};

class CApi : public testing::Test {
 protected:
  void publish(std::uint64_t step, const pulsepack_step_options* step_options = nullptr) {
    if (publisher == nullptr) {
      ASSERT_OK(pulsepack_publisher_open(store.c_str(), &options, publisher.out()));
    }
    ASSERT_OK(pulsepack_publish(publisher, trainer.tensors, step, step_options, &published));
  }
  void follow() { ASSERT_OK(pulsepack_follower_open(store.c_str(), &options, follower.out())); }
  void diff() {
    ASSERT_OK(pulsepack_diff(worker.tensors, trainer.tensors, &options, delta.out()));
    ASSERT_OK(pulsepack_delta_bytes(delta, &bytes, &size));
  }

  TempDir folder;
  fs::path store = folder / "store";
  Model trainer, worker;
  pulsepack_options options{sizeof options};
  CPublisher publisher;
  CFollower follower;
  CUpdate update;
  CDelta delta;
  CTensors loaded;
  pulsepack_step published{};
  pulsepack_digests digests{};
  const void* bytes = nullptr;
  std::size_t size = 0;
};

TEST_F(CApi, DigestsAreThoseOfTheCppApi) {
  const TensorViews views = {{"scale", "F32", {}, &trainer.scale, 4},
                             {"weight", "F32", {kCount}, trainer.weight.data(), kCount * 4}};
  for (const bool cast : {false, true}) {
    options.flags = cast ? PULSEPACK_CAST_TO_BF16 : 0;
    ASSERT_OK(pulsepack_digest(trainer.tensors, &options, &digests));
    const Digests expected = digest_tensors(views, {.cast_to_bf16 = cast});
    EXPECT_EQ(to_hex(digests.weights), expected.weights.hex());
    EXPECT_EQ(to_hex(digests.checkpoint), expected.checkpoint.hex());
  }
  options.flags = PULSEPACK_XXH3;
  ASSERT_OK(pulsepack_digest(trainer.tensors, &options, &digests));
  EXPECT_EQ(to_hex(digests.weights), to_hex(digest_tensors(views, {}, {}, DigestScheme::xxh3).weights.bytes));
}

TEST_F(CApi, ARefusedPatchWritesNothing) {
  trainer.weight[5] = 3;
  diff();
  Model other, frozen(1);
  other.weight[9] = 7;
  EXPECT_EQ(pulsepack_patch(other.tensors, bytes, size, nullptr), PULSEPACK_ERROR_WRONG_BASE);
  EXPECT_STATUS(USAGE, "read-only", pulsepack_patch(frozen.tensors, bytes, size, nullptr));
  EXPECT_EQ(pulsepack_patch(worker.tensors, bytes, size - 1, nullptr), PULSEPACK_ERROR_CORRUPT);
  EXPECT_EQ(other.weight[5] + frozen.weight[5] + worker.weight[5], 3);
  ASSERT_OK(pulsepack_patch(worker.tensors, bytes, size, nullptr));
  EXPECT_EQ(worker.weight, trainer.weight);
}

TEST_F(CApi, SignsAndDemandsSignatures) {
  SigningKey::generate().save(folder / "ours");
  SigningKey::generate().save(folder / "theirs");
  const fs::path key = folder / "ours.key", ours = folder / "ours.pub", theirs = folder / "theirs.pub";
  options.key_file = key.c_str();
  diff();
  publish(0);
  for (const fs::path& trust : {theirs, ours}) {
    const pulsepack_status expected = trust == ours ? PULSEPACK_OK : PULSEPACK_ERROR_UNTRUSTED;
    options.trust_file = trust.c_str();
    follow();
    EXPECT_EQ(pulsepack_patch(worker.tensors, bytes, size, &options), expected);
    EXPECT_EQ(pulsepack_follower_load(follower, 0, loaded.out(), nullptr), expected);
  }
  std::string notices;
  options = {
      .struct_size = sizeof options,
      .on_notice = [](void* context, const char* text) { *static_cast<std::string*>(context) += text; },
      .context = &notices};
  follow();
  ASSERT_OK(pulsepack_follower_load(follower, 0, loaded.out(), nullptr));
  EXPECT_THAT(notices, HasSubstr("pinned"));
}

TEST_F(CApi, AnUpdateListsItsChangesAndOutlivesTheOtherHandles) {
  publish(4);
  trainer.weight[5] = 3;
  publish(PULSEPACK_LATEST);
  follow();
  pulsepack_step step;
  ASSERT_OK(pulsepack_follower_load(follower, 4, loaded.out(), &step));
  EXPECT_EQ(step.number, 4U);
  ASSERT_OK(pulsepack_tensors_count(loaded, &size));
  EXPECT_EQ(size, 2U);
  pulsepack_tensor tensor;
  EXPECT_STATUS(USAGE, "number 2", pulsepack_tensors_get(loaded, 2, &tensor));
  ASSERT_OK(pulsepack_tensors_get(loaded, 1, &tensor));
  EXPECT_STREQ(tensor.name, "weight");
  EXPECT_EQ(tensor.shape[0], kCount);
  EXPECT_EQ(std::memcmp(tensor.data, worker.weight.data(), tensor.size), 0);

  ASSERT_OK(pulsepack_follower_prepare(follower, loaded, PULSEPACK_LATEST, update.out()));
  follower.reset();
  loaded.reset();
  ASSERT_OK(pulsepack_update_step(update, &step));
  EXPECT_EQ(step.number, 5U);
  EXPECT_EQ(std::memcmp(&step, &published, sizeof step), 0);
  ASSERT_OK(pulsepack_update_tensor_count(update, &size));
  EXPECT_EQ(size, 2U);
  pulsepack_change change;
  ASSERT_OK(pulsepack_update_change(update, 1, &change));
  ASSERT_EQ(change.index_count, 1U);
  EXPECT_EQ(change.indices[0], 5);
  EXPECT_EQ(*static_cast<float*>(change.tensor.data), 3);
  ASSERT_OK(pulsepack_update_change(update, 0, &change));
  EXPECT_EQ(change.tensor.name, nullptr);
  EXPECT_STATUS(USAGE, "number 2", pulsepack_update_change(update, 2, &change));
  ASSERT_OK(pulsepack_update_commit(update));
  EXPECT_EQ(static_cast<float*>(tensor.data)[5], 3);
}

TEST_F(CApi, RewindsKeepsMetadataAndFollowsAPart) {
  options.anchor_every = 1;
  publish(1);
  publish(2);
  trainer.weight[0] = 9;
  EXPECT_EQ(pulsepack_publish(publisher, trainer.tensors, 2, nullptr, nullptr), PULSEPACK_ERROR_CONFLICT);
  const char* const metadata[] = {"loss", "0.5", nullptr};
  const pulsepack_step_options again{sizeof again, metadata, 1};
  publish(2, &again);
  const KeptStep head = read_history(*open_store(store)).steps.back();
  EXPECT_EQ(head.metadata.at("loss"), "0.5");
  EXPECT_EQ(head.manifest.hex(), to_hex(published.manifest));
  EXPECT_TRUE(head.anchor_size);

  CTensors part;
  ASSERT_OK(pulsepack_tensors_new(&worker.list[1], 1, part.out()));
  follow();
  EXPECT_STATUS(WRONG_BASE, "scale", pulsepack_follower_prepare(follower, part, 2, update.out()));
  options.flags = PULSEPACK_PARTIAL | PULSEPACK_CHECKSUMS_ONLY;
  follow();
  ASSERT_OK(pulsepack_follower_prepare(follower, part, 2, update.out()));
  ASSERT_OK(pulsepack_update_commit(update));
  EXPECT_EQ(worker.weight, trainer.weight);
  ASSERT_OK(pulsepack_follower_prepare(follower, part, 2, update.out()));
  EXPECT_EQ(update.handle, nullptr);
}

TEST_F(CApi, OptionsOfOtherReleases) {
  options.flags = 1U << 30;
  EXPECT_STATUS(UNSUPPORTED, "flag", pulsepack_digest(trainer.tensors, &options, &digests));
  options.struct_size = 0;
  EXPECT_STATUS(USAGE, "struct_size", pulsepack_digest(trainer.tensors, &options, &digests));
  options.struct_size = offsetof(pulsepack_options, flags);
  ASSERT_OK(pulsepack_digest(trainer.tensors, &options, &digests));
  struct {
    pulsepack_options known;
    std::uint64_t added;
  } newer{{sizeof newer}, 0};
  ASSERT_OK(pulsepack_digest(trainer.tensors, &newer.known, &digests));
  newer.added = 1;
  EXPECT_STATUS(UNSUPPORTED, "option", pulsepack_digest(trainer.tensors, &newer.known, &digests));
}

TEST_F(CApi, ACancellerStopsCallsEvenAfterItIsFreed) {
  Owned<pulsepack_canceller, pulsepack_canceller_free> canceller;
  ASSERT_OK(pulsepack_canceller_new(canceller.out()));
  options.canceller = canceller;
  publish(0);
  ASSERT_OK(pulsepack_cancel(canceller));
  canceller.reset();
  EXPECT_EQ(pulsepack_publish(publisher, trainer.tensors, 1, nullptr, nullptr), PULSEPACK_ERROR_CANCELLED);
}

TEST_F(CApi, NoExceptionEscapesAndEachThreadHasItsMessage) {
  SigningKey::generate().save(folder / "ours");
  const fs::path key = folder / "ours.key";
  options.key_file = key.c_str();
  options.on_notice = [](void*, const char*) { throw std::bad_alloc(); };
  publish(0);
  follow();
  EXPECT_STATUS(INTERNAL, "out of memory", pulsepack_follower_load(follower, 0, loaded.out(), nullptr));
  std::thread([] {
    EXPECT_STREQ(pulsepack_error_message(), "");
    EXPECT_NULL_REFUSED(pulsepack_cancel(nullptr));
  }).join();
  EXPECT_STREQ(pulsepack_error_message(), "out of memory");
}

TEST_F(CApi, RefusesBadTensors) {
  for (const pulsepack_tensor& bad : {pulsepack_tensor{nullptr, "U8", nullptr, 0, &size, 1},
                                      {"a", nullptr, nullptr, 0, &size, 1},
                                      {"a", "U8", nullptr, 1, &size, 1},
                                      {"a", "U8", nullptr, 0, nullptr, 1},
                                      {"a", "F32", nullptr, 0, &size, 1}}) {
    pulsepack_tensors* made = trainer.tensors;
    EXPECT_EQ(pulsepack_tensors_new(&bad, 1, &made), PULSEPACK_ERROR_USAGE);
    EXPECT_EQ(made, nullptr);
  }
}

TEST_F(CApi, RefusesEachNullArgument) {
  diff();
  worker.weight[0] = 0;
  publish(0);
  follow();
  ASSERT_OK(pulsepack_follower_prepare(follower, worker.tensors, 0, update.out()));
  const pulsepack_tensors* some = trainer.tensors;
  const char* const no_value[] = {"key", nullptr};
  const pulsepack_step_options odd{sizeof odd, no_value};
  pulsepack_tensor tensor;
  pulsepack_change change;
  const pulsepack_status statuses[] = {pulsepack_canceller_new(nullptr),
                                       pulsepack_tensors_new(nullptr, 1, loaded.out()),
                                       pulsepack_tensors_new(trainer.list, 1, nullptr),
                                       pulsepack_tensors_count(nullptr, &size),
                                       pulsepack_tensors_count(some, nullptr),
                                       pulsepack_tensors_get(nullptr, 0, &tensor),
                                       pulsepack_tensors_get(some, 0, nullptr),
                                       pulsepack_digest(nullptr, nullptr, &digests),
                                       pulsepack_digest(some, nullptr, nullptr),
                                       pulsepack_diff(nullptr, some, nullptr, CDelta().out()),
                                       pulsepack_diff(some, nullptr, nullptr, CDelta().out()),
                                       pulsepack_diff(some, some, nullptr, nullptr),
                                       pulsepack_delta_bytes(nullptr, &bytes, &size),
                                       pulsepack_delta_bytes(delta, nullptr, &size),
                                       pulsepack_delta_bytes(delta, &bytes, nullptr),
                                       pulsepack_patch(nullptr, bytes, size, nullptr),
                                       pulsepack_patch(some, nullptr, size, nullptr),
                                       pulsepack_publisher_open(nullptr, nullptr, CPublisher().out()),
                                       pulsepack_publisher_open(store.c_str(), nullptr, nullptr),
                                       pulsepack_publish(nullptr, some, 1, nullptr, nullptr),
                                       pulsepack_publish(publisher, nullptr, 1, nullptr, nullptr),
                                       pulsepack_publish(publisher, some, 1, &odd, nullptr),
                                       pulsepack_follower_open(nullptr, nullptr, CFollower().out()),
                                       pulsepack_follower_open(store.c_str(), nullptr, nullptr),
                                       pulsepack_follower_load(nullptr, 0, loaded.out(), nullptr),
                                       pulsepack_follower_load(follower, 0, nullptr, nullptr),
                                       pulsepack_follower_prepare(nullptr, some, 0, CUpdate().out()),
                                       pulsepack_follower_prepare(follower, nullptr, 0, CUpdate().out()),
                                       pulsepack_follower_prepare(follower, some, 0, nullptr),
                                       pulsepack_update_step(nullptr, &published),
                                       pulsepack_update_step(update, nullptr),
                                       pulsepack_update_tensor_count(nullptr, &size),
                                       pulsepack_update_tensor_count(update, nullptr),
                                       pulsepack_update_change(nullptr, 0, &change),
                                       pulsepack_update_change(update, 0, nullptr),
                                       pulsepack_update_commit(nullptr)};
  EXPECT_THAT(statuses, testing::Each(PULSEPACK_ERROR_USAGE));
}

}  // namespace
}  // namespace pulsepack::test

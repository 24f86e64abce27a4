// A step by a common recipe, or as plain bytes. Parcels travel while others are coded or applied, and a last
// object tells the receiver that the step is whole.
#include <algorithm>
#include <future>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "base/thread_pool.h"
#include "step.h"

namespace pulsepack::bench {
namespace {

// Small parcels on few connections keep the link busy, and leave the least to do after the last one.
constexpr unsigned kConnections = 4;
constexpr std::uint64_t kBlocksInParcel = 64;
constexpr std::uint64_t kPlainParcelSize = 2 * kMiB;
constexpr unsigned kElementWidth = 2;

std::string parcel_key(std::uint64_t parcel) { return fmt::format("baseline/{}", parcel); }
constexpr const char* kReadyKey = "baseline/ready";

Bytes fetch_whole(Store& store, const std::string& key) {
  return store.get(key, UINT64_MAX, std::nullopt).bytes;
}

std::future<void> transfer_in_background(std::uint64_t count, std::function<void(std::uint64_t)> transfer) {
  return std::async(std::launch::async, [count, transfer = std::move(transfer)] {
    ThreadPool(kConnections).for_each(count, [&](unsigned, std::uint64_t parcel) { transfer(parcel); });
  });
}

void append_patch(Bytes& parcel, const RecipePatch& patch) {
  append_le(parcel, static_cast<std::uint32_t>(patch.count));
  append_le(parcel, static_cast<std::uint8_t>(patch.gap_width));
  append_le(parcel, patch.checksum);
  append_le(parcel, static_cast<std::uint32_t>(patch.frame.size()));
  append(parcel, patch.frame);
}

void take_patch(ByteReader& parcel, RecipePatch& patch) {
  patch.count = parcel.take_le<std::uint32_t>();
  patch.gap_width = parcel.take_le<std::uint8_t>();
  patch.checksum = parcel.take_le<std::uint64_t>();
  append(patch.frame, parcel.take(parcel.take_le<std::uint32_t>()));
}

// What one end keeps from step to step.
class RecipeEnd {
 public:
  RecipeEnd(const Scene& scene, Recipe recipe)
      : store_(*scene.store),
        recipe_(recipe),
        blocks_(scene.model.blocks()),
        parcel_count_(divide_up(blocks_.size(), kBlocksInParcel)),
        pool_(thread_count(scene.runtime)) {
    for (unsigned i = 0; i < pool_.size(); ++i) coders_.emplace_back(recipe);
  }

  void send(MutableByteView weights, MutableByteView copy) {
    std::vector<std::future<Bytes>> parcels;
    std::future<void> uploads;
    std::vector<std::promise<Bytes>> promises(parcel_count_);  // last, so that an error frees the uploaders
    for (std::promise<Bytes>& promise : promises) parcels.push_back(promise.get_future());
    uploads = transfer_in_background(parcel_count_,
                                     [&](std::uint64_t i) { store_.put(parcel_key(i), parcels[i].get()); });
    std::vector<RecipePatch> patches(pool_.window());
    Bytes parcel;
    Sha256 hash;
    const auto encode = [&](unsigned worker, std::uint64_t i) {
      RecipePatch& patch = patches[i % patches.size()];
      coders_[worker].encode(block(copy, i), block(weights, i), kElementWidth, patch);
      coders_[worker].advance(patch, kElementWidth, block(copy, i));
    };
    pool_.for_each_ordered(blocks_.size(), encode, [&](std::uint64_t i) {
      if (recipe_ == Recipe::paper) hash.update(block(weights, i));
      append_patch(parcel, patches[i % patches.size()]);
      if ((i + 1) % kBlocksInParcel == 0 || i + 1 == blocks_.size())
        promises[i / kBlocksInParcel].set_value(std::exchange(parcel, {}));
    });
    uploads.get();
    store_.put(kReadyKey, hash.finish().bytes);
  }

  void receive(MutableByteView weights) {
    const auto expected = ByteReader(fetch_whole(store_, kReadyKey)).take_le<Digest>();
    std::vector<RecipePatch> patches(blocks_.size());
    std::vector<std::packaged_task<void()>> downloads;
    std::vector<std::shared_future<void>> arrivals;
    for (std::uint64_t i = 0; i < parcel_count_; ++i) {
      downloads.emplace_back([&, i] {
        const Bytes parcel = fetch_whole(store_, parcel_key(i));
        ByteReader reader(parcel);
        for (std::uint64_t at = i * kBlocksInParcel; !reader.rest().empty(); ++at)
          take_patch(reader, patches.at(at));
      });
      arrivals.push_back(downloads.back().get_future());
    }
    const auto running = transfer_in_background(parcel_count_, [&](std::uint64_t i) { downloads[i](); });
    const auto apply = [&](unsigned worker, std::uint64_t i) {
      arrivals[i / kBlocksInParcel].get();
      coders_[worker].apply(patches[i], true, kElementWidth, block(weights, i));
    };
    if (recipe_ != Recipe::paper) return pool_.for_each(blocks_.size(), apply);
    Sha256 hash;
    pool_.for_each_ordered(blocks_.size(), apply, [&](std::uint64_t i) { hash.update(block(weights, i)); });
    if (hash.finish() != expected) fail(ErrorClass::mismatch, "the weights do not match their SHA-256");
  }

 private:
  MutableByteView block(MutableByteView weights, std::uint64_t i) const {
    return weights.subspan(blocks_[i].offset, blocks_[i].size);
  }

  Store& store_;
  Recipe recipe_;
  std::vector<ByteRange> blocks_;
  std::uint64_t parcel_count_;
  ThreadPool pool_;
  std::vector<RecipeCoder> coders_;
};

Cost move_plain_parcels(const Scene& scene, MutableByteView weights,
                        const std::function<void(const std::string&, MutableByteView)>& move) {
  return scene.store->measure([&] {
    transfer_in_background(divide_up(weights.size(), kPlainParcelSize), [&](std::uint64_t i) {
      const MutableByteView rest = weights.subspan(i * kPlainParcelSize);
      move(parcel_key(i), rest.first(std::min(rest.size(), kPlainParcelSize)));
    }).get();
  });
}

}  // namespace

Cost send_with_recipe(const Scene& scene, Recipe recipe, MutableByteView copy) {
  RecipeEnd end(scene, recipe);
  scene.trainer.become(scene.after);
  return scene.best_update(
      copy, [&] { return scene.store->measure([&] { end.send(scene.trainer.bytes(), copy); }); });
}

Cost receive_with_recipe(const Scene& scene, Recipe recipe, MutableByteView weights) {
  RecipeEnd end(scene, recipe);
  return scene.best_update(weights, [&] { return scene.store->measure([&] { end.receive(weights); }); });
}

Cost send_bytes(const Scene& scene, std::uint64_t size) {
  scene.trainer.become(scene.after);
  return scene.best_of([&] {
    return move_plain_parcels(scene, scene.trainer.bytes().first(size),
                              [&](const std::string& key, ByteView bytes) { scene.store->put(key, bytes); });
  });
}

Cost receive_bytes(const Scene& scene, MutableByteView weights) {
  return scene.best_update(weights, [&] {
    return move_plain_parcels(scene, weights, [&](const std::string& key, MutableByteView bytes) {
      auto out = bytes.begin();
      scene.store->get_range(key, {0, bytes.size()},
                             [&](ByteView piece) { out = std::ranges::copy(piece, out).out; });
    });
  });
}

}  // namespace pulsepack::bench

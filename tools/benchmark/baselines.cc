// The recipes in common use, on pulsepack's blocks and threads.
#include "base/fail.h"
#include "base/sha256.h"
#include "method.h"

namespace pulsepack::bench {
namespace {

class Baseline final : public Method {
 public:
  Baseline(Recipe recipe, ThreadPool& pool) : recipe_(recipe), pool_(pool) {
    for (unsigned i = 0; i < pool.size(); ++i) coders_.emplace_back(recipe);
  }

  std::uint64_t encode(Snapshot* base, Snapshot& target) override {
    has_base_ = base != nullptr;
    patches_.resize(target.layout().block_count());
    digest_ = pass(target, [&](unsigned worker, std::uint64_t i) {
      coders_[worker].encode(has_base_ ? base->block(i) : ByteView(), target.block(i),
                             target.format_of(i).width, patches_[i]);
    });
    std::uint64_t size = 0;
    for (const RecipePatch& patch : patches_) size += patch.frame.size();
    return size;
  }

  void apply(Snapshot& weights, Checks /*checks*/) override {
    const Digest digest = pass(weights, [&](unsigned worker, std::uint64_t i) {
      coders_[worker].apply(patches_[i], has_base_, weights.format_of(i).width, weights.block(i));
    });
    if (digest != digest_) fail(ErrorClass::mismatch, "a baseline's result does not match its SHA-256");
  }

 private:
  // The flat hash takes each block right after `task`, while it is in cache.
  Digest pass(Snapshot& result, const ThreadPool::Task& task) {
    if (recipe_ != Recipe::paper) {
      pool_.for_each(patches_.size(), task);
      return {};
    }
    Sha256 hash;
    pool_.for_each_ordered(patches_.size(), task, [&](std::uint64_t i) { hash.update(result.block(i)); });
    return hash.finish();
  }

  Recipe recipe_;
  ThreadPool& pool_;
  std::vector<RecipeCoder> coders_;
  std::vector<RecipePatch> patches_;
  bool has_base_ = false;
  Digest digest_;
};

}  // namespace

std::unique_ptr<Method> make_baseline(Recipe recipe, Workers& workers) {
  return std::make_unique<Baseline>(recipe, workers.pool());
}

}  // namespace pulsepack::bench

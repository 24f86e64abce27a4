// A step through the library's public classes.
#include <algorithm>
#include <map>

#include "base/fail.h"
#include "kernels/elements.h"
#include "pulsepack/tensor_publisher.h"
#include "step.h"

namespace pulsepack::bench {

// Even steps are the step before, and odd ones the step after.
Cost send_with_pulsepack(const Scene& scene, DigestScheme digest, Encoding encoding) {
  TensorPublisher publisher(scene.store, {.encoding = {encoding}, .anchor_every = 0, .digest = digest},
                            scene.runtime);
  const TensorViews tensors = scene.model.views_of(scene.trainer.bytes());
  return scene.best_of([&] {
    scene.trainer.become(scene.before);
    publisher.publish(tensors);
    scene.trainer.become(scene.after);
    return scene.store->measure([&] { publisher.publish(tensors); });
  });
}

Cost receive_with_pulsepack(const Scene& scene, MutableByteView weights, const Finish& finish) {
  const TensorViews tensors = scene.model.views_of(weights);
  return scene.best_update(weights, [&] {
    Follower follower(scene.store, {}, scene.runtime);
    if (follower.prepare(tensors, {Step{0}})) fail(ErrorClass::mismatch, "step 0 is not what was published");
    return scene.store->measure([&] {
      if (const auto update = follower.prepare(tensors, {Step{1}})) finish(*update);
    });
  });
}

std::int64_t write_patches(FollowerUpdate& update, const TensorViews& tensors) {
  std::map<std::string_view, MutableByteView> memory;
  for (const TensorView& tensor : tensors)
    memory[tensor.name] = {static_cast<std::uint8_t*>(const_cast<void*>(tensor.data)), tensor.size};
  std::int64_t highest = 0;
  for (std::size_t tensor = 0; tensor < update.tensor_count(); ++tensor) {
    const std::optional<TensorPatch> patch = update.patch(tensor);
    if (!patch) continue;
    const MutableByteView weights = memory.at(patch->name);
    if (patch->indices.empty()) std::ranges::copy(patch->values, weights.begin());
    for (std::size_t i = 0; i < patch->indices.size(); ++i) {
      set_element(weights, patch->indices[i], element_at<std::uint16_t>(patch->values, i));
      highest = std::max(highest, patch->indices[i]);
    }
  }
  return highest;
}

}  // namespace pulsepack::bench

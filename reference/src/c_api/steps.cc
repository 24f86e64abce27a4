// Publishing and following.
#include <algorithm>

#include "c_api/boundary.h"
#include "c_api/settings.h"
#include "c_api/values.h"
#include "pulsepack/rewind.h"
#include "pulsepack/tensor_publisher.h"

using namespace pulsepack;
using namespace pulsepack::c_api;

struct pulsepack_publisher {
  TensorPublisher publisher;
  Arrangement arrangement;
};

struct pulsepack_follower {
  Follower follower;
};

struct pulsepack_update {
  TensorViews tensors;  // keeps loaded data alive, even that of tensors which the update leaves alone
  std::unique_ptr<FollowerUpdate> update;
  std::optional<TensorPatch> lent;
};

namespace {

template <typename Info>
pulsepack_step step_for_c(const Info& info) {
  pulsepack_step step{.number = number_of(info.step), .digests = digests_for_c(info.digests)};
  std::ranges::copy(info.manifest.bytes, step.manifest);
  return step;
}

pulsepack_change change_for_c(TensorPatch& patch) {
  return {.tensor = {.name = patch.name.c_str(),
                     .dtype = patch.dtype.c_str(),
                     .shape = patch.shape.data(),
                     .rank = patch.shape.size(),
                     .data = patch.values.data(),
                     .size = patch.values.size()},
          .indices = patch.indices.empty() ? nullptr : patch.indices.data(),
          .index_count = patch.indices.size()};
}

}  // namespace

pulsepack_status pulsepack_publisher_open(const char* store, const pulsepack_options* options,
                                          pulsepack_publisher** publisher) {
  return hand_out(publisher, "publisher", [&] {
    const Settings settings(options);
    return new pulsepack_publisher{{settings.open(store), settings.publisher(), settings.runtime()},
                                   settings.arrangement()};
  });
}

pulsepack_status pulsepack_publish(pulsepack_publisher* publisher, const pulsepack_tensors* tensors,
                                   uint64_t step, const pulsepack_step_options* options,
                                   pulsepack_step* published) {
  return guarded([&] {
    required(publisher, "publisher");
    const Published result = publisher->publisher.publish(views_in(tensors), step_options_from(step, options),
                                                          publisher->arrangement);
    if (published != nullptr) *published = step_for_c(result);
  });
}

void pulsepack_publisher_free(pulsepack_publisher* publisher) { delete publisher; }

pulsepack_status pulsepack_rewind(const char* store, uint64_t step, const pulsepack_options* options,
                                  pulsepack_step* head) {
  return guarded([&] {
    const Settings settings(options);
    const Rewound rewound =
        rewind(*settings.open(store), Step{step}, settings.publisher().writer, settings.runtime());
    if (head != nullptr) *head = step_for_c(rewound);
  });
}

pulsepack_status pulsepack_follower_open(const char* store, const pulsepack_options* options,
                                         pulsepack_follower** follower) {
  return hand_out(follower, "follower", [&] {
    const Settings settings(options);
    return new pulsepack_follower{{settings.open(store), settings.follower(), settings.runtime()}};
  });
}

pulsepack_status pulsepack_follower_load(pulsepack_follower* follower, uint64_t step,
                                         pulsepack_tensors** tensors, pulsepack_step* loaded) {
  return hand_out(tensors, "tensors", [&] {
    TensorViews views = required(follower, "follower")->follower.load({step_from(step)});
    if (loaded != nullptr) *loaded = step_for_c(follower->follower.held().value());
    return new pulsepack_tensors{std::move(views)};
  });
}

pulsepack_status pulsepack_follower_prepare(pulsepack_follower* follower, const pulsepack_tensors* tensors,
                                            uint64_t step, pulsepack_update** update) {
  return hand_out(update, "update", [&] {
    auto prepared = required(follower, "follower")->follower.prepare(views_in(tensors), {step_from(step)});
    return prepared ? new pulsepack_update{tensors->views, std::move(prepared)} : nullptr;
  });
}

void pulsepack_follower_free(pulsepack_follower* follower) { delete follower; }

pulsepack_status pulsepack_update_step(const pulsepack_update* update, pulsepack_step* step) {
  return guarded([&] { *required(step, "step") = step_for_c(required(update, "update")->update->step()); });
}

pulsepack_status pulsepack_update_tensor_count(const pulsepack_update* update, size_t* count) {
  return guarded([&] { *required(count, "count") = required(update, "update")->update->tensor_count(); });
}

pulsepack_status pulsepack_update_change(pulsepack_update* update, size_t index, pulsepack_change* change) {
  return guarded([&] {
    *required(change, "change") = {};
    required(update, "update")->lent.reset();
    update->lent = update->update->patch(index);
    if (update->lent) *change = change_for_c(*update->lent);
  });
}

pulsepack_status pulsepack_update_commit(pulsepack_update* update) {
  return guarded([&] { required(update, "update")->update->commit(); });
}

void pulsepack_update_free(pulsepack_update* update) { delete update; }

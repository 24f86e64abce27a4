#include "behaviour.h"

#include <fstream>

#include "pulsepack/compact.h"
#include "pulsepack/copy.h"
#include "pulsepack/error.h"
#include "pulsepack/follower.h"
#include "pulsepack/prune.h"
#include "pulsepack/pull.h"
#include "pulsepack/repair.h"

namespace pulsepack {
namespace {

Retention retention_of(const Json& policy) {
  Retention retention{number_at(policy, "keep_steps"),
                      number_at(policy, "keep_anchors"),
                      number_at(policy, "keep_every"),
                      {}};
  for (const Json& rule : policy.at("files")) {
    retention.files.push_back({text_at(rule, "glob"), number_at(rule, "keep_steps"),
                               rule.contains("keep_every") ? number_at(rule, "keep_every") : 0});
  }
  return retention;
}

RepairOptions repair_options_of(const Json& request) {
  RepairOptions options{.writer = {.key = key_of(request)}};
  if (!request.value("mirror", Json()).is_null()) options.mirrors.push_back(store_at(request, "mirror"));
  return options;
}

Json reply_for(const Damage& damage) {
  if (!damage.empty()) throw Error(damage.error_class(), damage.faults.front().message);
  return {};
}

// The tensors of an `apply` request, with the one follower that keeps them.
class HeldTensors {
 public:
  explicit HeldTensors(const Json& request) : trust_(hex_at<PublicKey>(request, "trust")) {
    for (const Json& tensor : request.at("tensors")) {
      const auto bytes = std::make_shared<Bytes>(bytes_at(tensor, "file"));
      views_.push_back({text_at(tensor, "name"), text_at(tensor, "dtype"),
                        tensor.at("shape").get<std::vector<std::uint64_t>>(), bytes->data(), bytes->size(),
                        true, nullptr, bytes});
    }
  }

  void take(const Json& update) {
    if (!update.at("delta").is_null()) {
      patch_tensors(views_, source_at(update, "delta"), trust_);
      return;
    }
    if (follower_)
      follower_->resume(store_at(update, "store"), {});
    else
      follower_.emplace(store_at(update, "store"), FollowerOptions{.trust = trust_});
    if (const auto prepared = follower_->prepare(views_, {.step = step_of(update)})) prepared->commit();
  }

  void write_to(const fs::path& folder) const {
    fs::create_directories(folder);
    for (std::size_t i = 0; i < views_.size(); ++i) {
      std::ofstream(folder / std::to_string(i), std::ios::binary)
          << std::string_view(static_cast<const char*>(views_[i].data), views_[i].size);
    }
  }

 private:
  std::optional<PublicKey> trust_;
  TensorViews views_;
  std::optional<Follower> follower_;
};

}  // namespace

Json serve_apply(const Json& request) {
  HeldTensors held(request);
  std::vector<std::string> outcomes;
  for (const Json& update : request.at("updates")) {
    std::string outcome = "ok";
    try {
      held.take(update);
    } catch (const Error& error) {
      outcome = name_of(error.error_class());
    }
    held.write_to(fs::path(text_at(request, "out")) / std::to_string(outcomes.size()));
    outcomes.push_back(outcome);
  }
  return {{"outcomes", outcomes}};
}

Json serve_pull(const Json& request) {
  PullOptions options;
  options.trust = hex_at<PublicKey>(request, "trust");
  // The protocol asks for whatever the store has of the step, whatever the directory holds.
  options.skip_pruned = options.overwrite = true;
  pull(store_at(request, "store"), text_at(request, "copy"), {.step = step_of(request)}, options);
  return {};
}

Json serve_prune(const Json& request) {
  PruneOptions options{.writer = {.key = key_of(request)}};
  if (!request.at("retention").is_null()) options.retention = retention_of(request.at("retention"));
  if (request.at("sweep").get<bool>()) options.sweep = Sweep::all_orphans;
  prune(*store_at(request, "store"), options, impatient());
  return {};
}

Json serve_compact(const Json& request) {
  compact(*store_at(request, "store"), {.writer = {.key = key_of(request)}}, impatient());
  return {};
}

Json serve_verify(const Json& request) {
  const VerifyOptions options{.trust = hex_at<PublicKey>(request, "trust"), .deep = true};
  return reply_for(verify(*store_at(request, "store"), options, impatient()).damage);
}

Json serve_copy(const Json& request) {
  const CopyOptions options{.trust = hex_at<PublicKey>(request, "trust"),
                            .delete_dropped = request.at("delete").get<bool>()};
  copy_store(*store_at(request, "source"), *store_at(request, "store"), options, impatient());
  return {};
}

Json serve_repair(const Json& request) {
  return reply_for(repair(*store_at(request, "store"), repair_options_of(request)).damage);
}

Json serve_recover(const Json& request) {
  recover_chain(*store_at(request, "store"), repair_options_of(request));
  return {};
}

}  // namespace pulsepack

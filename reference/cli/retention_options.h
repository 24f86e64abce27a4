// The options that state a retention policy, and the report of what it dropped.
#pragma once

#include "command.h"
#include "console.h"
#include "pulsepack/prune.h"

namespace pulsepack::cli {

// The --keep options and --drop-milestones.
class RetentionOptions {
 public:
  void declare(Command& command);
  // Empty if none was given.
  std::optional<Retention> value() const;

 private:
  std::optional<Retention> rules_;
  bool drop_milestones_ = false;
};

// Below zero if new edges take more room than those that they replace.
std::int64_t freed_size(const Pruned& pruned);
Json pruned_json(const Pruned& pruned, bool dry_run);

}  // namespace pulsepack::cli

// A store with a folder beside it, and small runs to put in it.
#pragma once

#include "pulsepack/publish.h"
#include "pulsepack/restore.h"
#include "support/helpers.h"
#include "support/hooked_store.h"
#include "support/safetensors_builder.h"

namespace pulsepack::test {

// Two shards and a config. Each `version` changes about 1% of the weights of the one before, and leaves the
// tensor "frozen" alone.
Tree small_checkpoint(unsigned version, std::size_t elements = 4000, unsigned variant = 0);

class TestRun {
 public:
  fs::path save(const Tree& tree);
  Published publish(std::uint64_t step, const Tree& tree, StepOptions step_options = {});
  Tree restored(std::optional<std::uint64_t> step = std::nullopt, RestoreOptions restore_options = {});
  fs::path new_path() { return folder / ("n" + std::to_string(paths_++) + "x"); }

  TempDir folder;
  std::shared_ptr<HookedStore> store = std::make_shared<HookedStore>();
  PublisherOptions options;
  std::vector<std::string> notices;
  Runtime runtime{.threads = 2,
                  .on_notice = [this](const Notice& notice) { notices.emplace_back(with_advice(notice)); },
                  .sleep = [](auto) {}};

 private:
  int paths_ = 0;
};

}  // namespace pulsepack::test

// What a trainer keeps on its own disk, to resume after a crash: a snapshot with its error buffer.
#pragma once

#include "base/file.h"
#include "base/file_lock.h"
#include "loco/sealed_state.h"

namespace pulsepack::loco {

class StateDirectory {
 public:
  // Creates the directory, and holds its lock from then on. Throws `busy` if another process has it.
  StateDirectory(const fs::path& path, ThreadPool& pool, const Runtime& runtime);

  // Atomic and durable. `contribution` is to the round after the head of `sealed`.
  void save(const SealedState& sealed, const Arrays& error, const Contribution& contribution) const;
  // Empty, with nothing changed, if nothing was ever saved.
  std::optional<Contribution> load(SealedState& sealed, const Arrays& error, std::uint32_t rank) const;

 private:
  Repository repository_;
  FileLock lock_;
  ThreadPool& pool_;
};

}  // namespace pulsepack::loco

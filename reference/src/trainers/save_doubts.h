// Signs that a save without a commit marker is not finished. None of them is proof.
#pragma once

#include "format/layout.h"
#include "trainers/trainer_save.h"

namespace pulsepack {

struct Doubt {
  enum class Kind {
    minor,
    partial_model,  // a follower could not even load it
    open_file,
  };

  std::string reason;
  Kind kind = Kind::minor;
};

// A file that some process is still writing.
std::optional<Doubt> find_open_file(const TrainerSave& save);

// What each of the `earlier` steps has, and `layout` lacks: a kind of file, a rank, or part of a file.
// Files that `exclude` names do not count. With a marker, only weights that have shrunk by over 60% do.
std::optional<Doubt> find_shortfall(const Layout& layout,
                                    std::span<const std::shared_ptr<const Layout>> earlier, bool has_marker,
                                    std::span<const std::string> exclude);

// A file with this role that the trainer has not written again since `earlier_save`. Links may be older.
std::optional<std::string> left_from_earlier_save(const TrainerSave& save, FileRole role,
                                                  std::int64_t earlier_save);

// Why the two cannot be checkpoints of one model. Without tensors on both sides, the names of the weights
// files decide, but only if `by_names`.
std::optional<std::string> other_model_because(const Layout& stored, const Layout& local, bool by_names);

}  // namespace pulsepack

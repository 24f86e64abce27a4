// Keeping a directory at a store's step, in place (spec/local-copies.md).
#pragma once

#include <memory>

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct PullerOptions {
  std::optional<PublicKey> trust;  // empty: the first key that the directory sees is pinned
  Verification verification = Verification::digest;
  std::optional<std::filesystem::path> base;  // local weights, used where they match
  std::vector<std::string> exclude;           // files to leave out
  bool start_over = false;                    // forget the run, the key and the chain seen before
  // Treat an older chain as a stale cache and wait, instead of failing.
  bool wait_on_older = false;
  bool skip_pruned = false;  // leave out the files that were pruned, instead of throwing `pruned`
  // Take over a directory even if it holds weights that no kept step has, instead of throwing `usage`.
  bool overwrite = false;
};

// What a directory holds.
struct PulledStep {
  Step step{};
  Digest manifest;
  CheckedDigests digests;  // empty too until this puller has read the files
  std::uint64_t size = 0;
  std::uint64_t files = 0;
  std::vector<std::string> pruned_files;
  bool operator==(const PulledStep&) const = default;
};

struct Pulled {
  PulledStep now;
  std::optional<PulledStep> before;
  bool changed = false;
  bool from_anchor = false;  // the path began at an anchor, of which only the lacking blocks were fetched
  std::uint64_t deltas = 0;
};

// How one tensor of a prepared step differs from the directory's current step. The rule for sparse or dense
// is that of TensorPatch, in follower.h.
struct TensorUpdate {
  enum class Form { unchanged, sparse, dense };

  std::string name;
  std::string file;
  std::string dtype;
  std::vector<std::uint64_t> shape;
  std::uint64_t size = 0;
  Form form = Form::dense;
  std::uint64_t changed_elements = 0;  // if sparse
  unsigned element_size = 0;           // if sparse
};

// A step that is fetched and verified, and waits on disk. It keeps its directory locked. After its commit, or
// after its puller's next prepare(), all but summary() throw `usage`.
class PreparedUpdate {
 public:
  PULSEPACK_API const Pulled& summary() const;

  // Every tensor of the new step, by name and then file. The two readers take a position in this list.
  PULSEPACK_API std::vector<TensorUpdate> tensors() const;
  // For a sparse tensor: ascending row-major indices, and the new bytes of those elements. Both outputs have
  // exactly `changed_elements` entries.
  PULSEPACK_API void read_sparse(std::size_t tensor, std::span<std::int64_t> indices,
                                 MutableByteView values) const;
  // For a tensor of any form: all its new bytes.
  PULSEPACK_API void read_dense(std::size_t tensor, MutableByteView out) const;

  // Waits for the directory's readers, and then writes. Needs no store. Throws `wrong_base`, with nothing
  // written, if the files changed since prepare(). After other errors the next prepare() finishes the commit.
  PULSEPACK_API void commit();

 private:
  friend class Puller;
  struct State;
  explicit PreparedUpdate(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

// For one thread at a time, together with its updates. It locks the directory against other pullers (`busy`)
// from the moment that the directory has a state folder.
class Puller {
 public:
  // Finishes a commit that was cut off. Makes no request, and creates nothing.
  PULSEPACK_API Puller(std::shared_ptr<Store> store, const std::filesystem::path& directory,
                       PullerOptions options = {}, Runtime runtime = {});

  // As recorded: only prepare() checks the files. Empty before the first commit, and while the directory is
  // between two steps.
  PULSEPACK_API std::optional<PulledStep> held() const;

  // Changes no file of the checkpoint. Empty if the directory is at that step already. The first call reads
  // all files to be sure of that. Later ones make one conditional request, and trust unchanged file times.
  PULSEPACK_API std::optional<PreparedUpdate> prepare(const StepSelector& step = {});

 private:
  std::shared_ptr<class LocalCopy> copy_;
};

struct FollowStatus {
  std::optional<Step> step;  // what the directory holds
  std::optional<Step> head;  // or the tag's step, as last seen
  bool is_at_head = false;
  bool has_failed = false;  // the poll, the update or the command
};

struct PullOptions : PullerOptions {
  // A shell command to run after each commit, with PULSEPACK_STEP, PULSEPACK_MANIFEST and PULSEPACK_PATH set.
  // Until it has succeeded, every pull runs it again. Its failure is an `io` error.
  std::string on_update;
  // Called after each commit, before that command.
  std::function<void(const Pulled&)> on_commit;
  // Called by follow() after each poll and the update that it led to.
  std::function<void(const FollowStatus&)> on_poll;
};

PULSEPACK_API Pulled pull(std::shared_ptr<Store> store, const std::filesystem::path& directory,
                          const StepSelector& step = {}, const PullOptions& options = {},
                          const Runtime& runtime = {});

// Keeps the directory at the head, or wherever `tag` moves, and returns when `runtime.stop` asks. An error
// that allows `retry_later` is only a notice.
PULSEPACK_API void follow(std::shared_ptr<Store> store, const std::filesystem::path& directory,
                          std::chrono::milliseconds interval, PullOptions options, const Runtime& runtime,
                          const std::optional<std::string>& tag = {});

}  // namespace pulsepack

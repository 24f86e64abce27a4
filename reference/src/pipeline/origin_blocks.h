// Gives the blocks that an anchor borrows, each from the first place that has it right (spec/origins.md).
#pragma once

#include <mutex>

#include "pipeline/origin_places.h"

namespace pulsepack {

// Each block is read at most once, in nearly ascending order. Nothing is opened before the first read.
class OriginBlocks final : public BlockSource {
 public:
  // The blocks of `wanted` are numbered as in `layout`, which must outlive this.
  OriginBlocks(Repository fork, Loan wanted, const Layout& layout, const Runtime& runtime);

  // Checks the block against its hash, if that is known. An error names the origin and the ways out.
  ByteView read(std::uint64_t block, MutableByteView scratch) override;
  // Throws as read() would if an object is absent or has another size. Reads no block.
  void check_present();

 private:
  struct OpenOffer : Offer {
    std::size_t place = 0;
    bool has_failed = false;
  };
  struct Progress {
    std::size_t next_place = 0;
    std::shared_ptr<OpenOffer> offer;
    bool is_taken = false;  // a thread is reading it, or has read it
  };

  // Calls `use` with one offer of the block after another, until it does not throw.
  void with_offer(std::size_t index, const std::function<void(OpenOffer&)>& use);
  void ask_next_place(std::size_t index);
  void note_failure(std::size_t place, const Error& error);
  [[noreturn]] void fail_lost() const;

  const Repository fork_;
  const Loan wanted_;
  const Layout& layout_;
  const Runtime& runtime_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<OriginPlace>> places_;
  std::vector<Progress> progress_;         // for each wanted block
  std::map<std::size_t, Error> given_up_;  // the places that failed for good
  std::optional<Error> unreported_;
};

}  // namespace pulsepack

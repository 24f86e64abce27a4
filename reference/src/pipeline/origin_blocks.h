// Gives the blocks that an anchor borrows, each from the first place that has it right (spec/origins.md).
#pragma once

#include <mutex>

#include "pipeline/origin_places.h"

namespace pulsepack {

// Each block is read at most once, in nearly ascending order. Nothing is opened before the first read.
class OriginBlocks final : public BlockSource {
 public:
  // The blocks of `wanted` and of `local` are numbered as in `layout`. Those two must outlive this. `local`
  // is for an origin that is a fork itself.
  OriginBlocks(Repository fork, Loan wanted, const Layout& layout, const Runtime& runtime,
               std::vector<const LocalBlocks*> local = {});

  // Checks the block against its hash, if that is known. An error names the origin and the ways out.
  ByteView read(std::uint64_t block, MutableByteView scratch) override;

 private:
  friend void check_origin_present(const Repository& fork, const Loan& loan, const Runtime& runtime);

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

  const Borrower borrower_;
  const Loan wanted_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<OriginPlace>> places_;
  std::vector<Progress> progress_;         // for each wanted block
  std::map<std::size_t, Error> given_up_;  // the places that failed for good
  std::optional<Error> unreported_;
};

// Throws unless other machines would find all that the loan needs. What only this one has does not count.
void check_origin_present(const Repository& fork, const Loan& loan, const Runtime& runtime);
// For a job that deletes another copy of the fork's bytes. The origin must also be pinned, unless the fork
// was made without a pin.
void check_origin_will_stay(const Repository& fork, const Loan& loan, const Runtime& runtime);

}  // namespace pulsepack

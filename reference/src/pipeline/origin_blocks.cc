#include "pipeline/origin_blocks.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "pulsepack/advice.h"
#include "repository/origin_stores.h"

namespace pulsepack {
namespace {

// The class that a failure of the origin has for the fork, whose other paths may still work.
ErrorClass class_for_fork(const Error& error) {
  const ErrorClass kind = error.error_class();
  if (kind == ErrorClass::io || kind == ErrorClass::untrusted) return ErrorClass::corrupt;
  return kind == ErrorClass::unavailable || can_replace(Supplier::store, error) ? kind : ErrorClass::missing;
}

}  // namespace

OriginBlocks::OriginBlocks(Repository fork, Loan wanted, const Layout& layout, const Runtime& runtime,
                           std::vector<const LocalBlocks*> local)
    : borrower_{std::move(fork), layout, runtime, std::move(local)},
      wanted_(std::move(wanted)),
      progress_(wanted_.blocks.size()) {}

ByteView OriginBlocks::read(std::uint64_t block, MutableByteView scratch) {
  const BorrowedBlock& borrowed = *wanted_.find(block);
  ByteView bytes;
  with_offer(&borrowed - wanted_.blocks.data(), [&](OpenOffer& offer) {
    bytes = offer.source->read(block, scratch);
    const WorkTimer timer(borrower_.runtime, Phase::verify);
    if (!borrowed.is_hashed() || sha256(bytes) == borrowed.sha256) return;
    fail(ErrorClass::corrupt, "{} has other bytes for {}", offer.name,
         borrower_.layout.describe(borrower_.layout.place_of(block).item));
  });
  return bytes;
}

void OriginBlocks::with_offer(std::size_t index, const std::function<void(OpenOffer&)>& use) {
  Progress& progress = progress_[index];
  std::unique_lock lock(mutex_);
  if (places_.empty()) places_ = origin_places(borrower_, wanted_.origin);
  while (true) {
    while (!progress.offer || progress.offer->has_failed) ask_next_place(index);
    const std::shared_ptr<OpenOffer> offer = std::exchange(progress.offer, nullptr);
    progress.is_taken = true;
    lock.unlock();
    try {
      use(*offer);
    } catch (const Error& error) {
      lock.lock();
      progress.is_taken = false;
      if (!offer->has_failed) note_failure(offer->place, error);
      offer->has_failed = true;
      continue;
    }
    lock.lock();
    if (offer->has_failed || !unreported_) return;
    return notify(
        borrower_.runtime, NoticeKind::fallback,
        fmt::format("{}; going on with {}", std::exchange(unreported_, std::nullopt)->what(), offer->name));
  }
}

// Asks for all the blocks that have come to the same place, so that it can fetch them ahead.
void OriginBlocks::ask_next_place(std::size_t index) {
  const std::size_t place = progress_[index].next_place;
  if (place == places_.size()) fail_lost();
  std::vector<BorrowedBlock> asked;
  for (std::size_t i = 0; i < progress_.size(); ++i) {
    Progress& other = progress_[i];
    if (other.is_taken || other.next_place != place || (other.offer && !other.offer->has_failed)) continue;
    other.offer.reset();
    asked.push_back(wanted_.blocks[i]);
  }
  const auto offer = std::make_shared<OpenOffer>();
  try {
    if (!given_up_.contains(place)) *offer = {places_[place]->offer(wanted_.of(asked)), place};
  } catch (const Error& error) {
    return note_failure(place, error);
  }
  const auto progress_of = [&](std::uint64_t block) -> Progress& {
    return progress_[wanted_.find(block) - wanted_.blocks.data()];
  };
  for (const std::uint64_t block : offer->blocks) progress_of(block).offer = offer;
  for (const BorrowedBlock& block : asked) {
    if (!progress_of(block.block).offer) ++progress_of(block.block).next_place;
  }
}

// Call this in a catch block.
void OriginBlocks::note_failure(std::size_t place, const Error& error) {
  const ErrorClass kind = error.error_class();
  if (kind == ErrorClass::cancelled || kind == ErrorClass::usage || kind == ErrorClass::wrong_base) throw;
  // What is absent may just have been pruned, or be given for another run's origin.
  if (kind != ErrorClass::missing) unreported_ = error;
  if (!places_[place]->can_avoid(error)) given_up_.emplace(place, error);
}

void OriginBlocks::fail_lost() const {
  // A place that was only out of reach may yet have it. Otherwise damage says more than absence.
  ErrorClass kind = ErrorClass::missing;
  std::vector<std::string> causes;
  for (const auto& [place, error] : given_up_) {
    if (kind == ErrorClass::missing || error.error_class() == ErrorClass::unavailable)
      kind = class_for_fork(error);
    if (std::ranges::count(causes, error.what()) == 0) causes.emplace_back(error.what());
  }
  const bool takes_copy = borrower_.repository.origin_route().uses_local_copies;
  fail(kind, {Advice::give_origin, takes_copy ? Advice::give_origin_copy : Advice::detach_from_copy},
       "the origin, {}, cannot be read: {}", describe_origin(wanted_.origin), fmt::join(causes, "; "));
}

void check_origin_present(const Repository& fork, const Loan& loan, const Runtime& runtime) {
  // No block is read, so no layout is needed.
  const Layout none;
  OriginBlocks blocks(fork.without_local_copies(), loan, none, runtime);
  for (std::size_t i = 0; i < loan.blocks.size(); ++i) {
    blocks.with_offer(i, [](Offer& offer) {
      if (offer.check_present) std::exchange(offer.check_present, nullptr)();
    });
  }
}

void check_origin_will_stay(const Repository& fork, const Loan& loan, const Runtime& runtime) {
  check_origin_present(fork, loan, runtime);
  if (!loan.origin.pin.empty()) check_pinned(fork, loan.origin);
}

}  // namespace pulsepack

// The places that the blocks of a fork's origin can come from. Nothing that they give is trusted.
#pragma once

#include "pipeline/local_blocks.h"
#include "repository/repository.h"

namespace pulsepack {

// Who asks for blocks. What it refers to must outlive the places.
struct Borrower {
  Repository repository;
  const Layout& layout;
  const Runtime& runtime;
  std::vector<const LocalBlocks*> local;
};

// What a place has of some borrowed blocks.
struct Offer {
  std::string name;  // of the place, for messages
  std::vector<std::uint64_t> blocks;
  // By the numbers of the borrower's blocks. Each is read at most once, in nearly ascending order.
  std::shared_ptr<BlockSource> source;
  // Throws unless all that it would read is there, with its size.
  std::function<void()> check_present;
};

// Not thread-safe.
class OriginPlace {
 public:
  virtual ~OriginPlace() = default;

  // Fetches no block yet.
  virtual Offer offer(const Loan& wanted) = 0;
  // Whether a new offer may get around this failure of the last one.
  virtual bool can_avoid(const Error& /*error*/) { return false; }
};

// In the order in which to try them: the store's stand-in, the hub's cache, what the user gave, and the
// origin's own location.
std::vector<std::unique_ptr<OriginPlace>> origin_places(const Borrower& borrower, const Origin& origin);

}  // namespace pulsepack

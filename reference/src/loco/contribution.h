// Making and opening one trainer's contribution to a round.
#pragma once

#include "loco/arrays.h"
#include "loco/objects.h"

namespace pulsepack::loco {

// An authenticated bundle. Its payloads are not decoded yet.
struct Contribution {
  std::string name;  // the name to use in errors
  ContributionRoot root;
  ByteView object;
  ByteView packs;
  std::vector<ByteView> payloads;      // one for each block
  std::shared_ptr<const Bytes> owner;  // null if the bundle is the caller's
};

Contribution open_bundle(std::string name, ByteView bundle, Trust trust);
Contribution adopt_bundle(std::string name, Bytes bundle, Trust trust);

// Throws unless the contribution builds on `theta`, whose digest is given.
void check_base(const ContributionRoot& root, const Arrays& theta, const Digest& digest);
// Decodes every payload against the shapes of `like`, to find a bad one before anything is changed.
void check_entries(const Contribution& contribution, const Arrays& like, ThreadPool& pool);
// Writes its entries, which were checked, into `error`.
void restore_entries(const Contribution& contribution, const Arrays& error, ThreadPool& pool);

// Throws `usage` unless a contribution can have these options.
void check_options(const ContributionOptions& options);

// One round's update of one trainer, which the gate splits into what is sent and what is kept.
struct Update {
  const Arrays& theta;
  const Arrays& local;
  const Arrays& error;
  const ContributionOptions& options;

  // Changes nothing.
  Bytes bundle(ThreadPool& pool, const Runtime& runtime) const;
  // Leaves in `error` what the bundle does not hold.
  void keep_the_rest(ThreadPool& pool) const;
};

}  // namespace pulsepack::loco

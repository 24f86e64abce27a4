#include "chain/chain_writer.h"

#include <algorithm>
#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "base/thread_pool.h"
#include "chain/lost_chain.h"
#include "chain/spare_chain.h"
#include "format/features.h"
#include "format/limits.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

constexpr std::size_t kRememberedCommits = 32;
constexpr unsigned kMostRaces = 100;
constexpr unsigned kMostResends = 3;

std::uint64_t generation_of(const std::optional<ChainView>& view) {
  return view ? view->chain().generation : 0;
}

// A new record could get the serial of such a tag, and so a name that nobody gave it.
void check_no_tag_lies_ahead(const ChainView& current) {
  for (const auto& [name, serial] : current.chain().tags) {
    if (serial > current.head().serial) fail_dangling_tag(name, serial);
  }
}

// Returns the keys that are left.
std::vector<std::string> try_to_remove(const Repository& repository, std::vector<std::string> keys) {
  try {
    ThreadPool(repository.parallelism()).for_each(keys.size(), [&](unsigned, std::uint64_t i) {
      repository.remove(keys[i]);
      keys[i].clear();
    });
  } catch (const Error&) {
    // The commit has succeeded, and a writer need not have the right to delete.
  }
  std::erase(keys, "");
  return keys;
}

}  // namespace

void check_signer(const RunIdentity& identity, const std::optional<SigningKey>& key) {
  const std::optional<PublicKey> needed = identity.current_key();
  if (needed == (key ? std::optional(key->public_key()) : std::nullopt)) return;
  if (!needed) {
    fail(ErrorClass::untrusted, {Advice::omit_key},
         "the store is not signed, so a signature could not cover its earlier steps");
  }
  fail(ErrorClass::untrusted, {Advice::give_key}, "the store is signed by the key {}, and {}", needed->hex(),
       !key                                  ? "no key was given"
       : identity.has_key(key->public_key()) ? "the given key was rotated out"
                                             : "the given key is another");
}

void check_write_features(const ChainView& view) {
  features::check_supported(view.chain().write_features, features::List::chain_write);
}

void check_preconditions_work(const Repository& repository, bool single_writer) {
  if (!single_writer && !repository.honours_preconditions()) {
    fail(ErrorClass::unsupported, {Advice::single_writer}, "{} {}, so two writers could overwrite each other",
         repository.location(),
         repository.capabilities().directory ? "is on a file system without flock"
                                             : "ignores conditional writes");
  }
}

ChainWriter::ChainWriter(const Repository& repository, WriterOptions options, const Runtime& runtime)
    : repository_(repository),
      options_(std::move(options)),
      runtime_(runtime),
      reader_(repository, {.trust = options_.trust, .check = [key = options_.key](const ChainView& view) {
                             check_signer(view.identity(), key);
                             check_write_features(view);
                             view.repository().adopt_write_settings(view.chain().settings.bucket);
                           }}) {}

std::optional<ChainView> ChainWriter::load_if_exists() {
  const bool is_first = !reader_.last_seen();
  std::optional<ChainView> view = reader_.load_if_exists();
  // The probe is a write, so it needs the chain's settings.
  if (is_first) check_preconditions_work(repository_, options_.single_writer);
  return view;
}

StoreSettings ChainWriter::settings_after(StoreSettings settings) const {
  for (const auto& [name, value] : repository_.write_settings()) settings.bucket[name] = value;
  std::erase_if(settings.bucket, [](const auto& option) { return option.second.empty(); });
  if (settings_change_) settings_change_(settings);
  return settings;
}

ChainWriter::Proposal ChainWriter::propose(const std::optional<ChainView>& current, Attempt& attempt,
                                           const ChainChange& change, const RunId& run) {
  ChainEdit edit{.identity = {.run = run}, .signer = options_.key};
  if (current) {
    edit.identity = current->identity();
    edit.chain = current->chain();
  } else if (options_.key) {
    edit.identity.keys.push_back({options_.key->public_key()});
  }
  Chain& chain = edit.chain;
  if (attempt.generation() < chain.sweep_floor) {
    fail(ErrorClass::conflict,
         "a sweep of orphans overtook this upload and may have deleted it; run the command again");
  }
  chain.settings = settings_after(chain.settings);
  ++chain.generation;
  chain.commits.insert(chain.commits.begin(), {attempt.id(), current ? current->hash() : Digest{}});
  chain.commits.resize(std::min(chain.commits.size(), kRememberedCommits));

  const ChainView* view = current ? &*current : nullptr;
  change(view, edit);
  if (current && !edit.appended.empty()) check_no_tag_lies_ahead(*current);
  Proposal proposal{.superseded = rewrite_records(view, edit, attempt)};
  proposal.object = seal_envelope(ObjectKind::chain, edit.identity, encode_chain(chain), edit.signer);
  if (proposal.object.size() > limits::kChainSize) {
    fail(ErrorClass::limit, "the chain would be larger than {} bytes", limits::kChainSize);
  }
  // Read back as a reader would: a chain that readers refuse must never be committed.
  proposal.chain = remember(ChainView(repository_, {.bytes = proposal.object}, std::nullopt));
  if (needs_spare(view, edit)) proposal.draft = put_draft_of_spare(attempt, edit);
  return proposal;
}

void ChainWriter::replace_spare(Proposal& landed) {
  std::vector<std::string> superseded = std::exchange(landed.superseded, {});
  try {
    const std::string spare = put_spare(repository_, {repository_, {.bytes = landed.object}, std::nullopt});
    const auto pages =
        repository_.list_if_allowed({kPageFolder}).value_or(std::vector<ListedObject>{{landed.draft}});
    if (std::ranges::none_of(pages, is_kept_chain_key, &ListedObject::key))
      landed.superseded = std::move(superseded);
    remove_older_spares(repository_, spare, pages);
  } catch (const Error&) {
    // The commit has succeeded. Recovery can use the draft instead, and the next spare removes what is left.
  }
}

// True if the proposal landed. Otherwise `current` becomes the chain that landed in its place.
bool ChainWriter::swap(std::optional<ChainView>& current, const Proposal& proposal, Attempt& attempt,
                       bool& fate_unknown) {
  for (unsigned resends = 0;; ++resends) {
    std::exception_ptr failure;
    try {
      if (repository_.swap_chain(proposal.object,
                                 current ? std::optional(current->object().version) : std::nullopt)) {
        return true;
      }
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::unavailable) throw;
      failure = std::current_exception();
    }
    std::optional<ChainView> found = ChainView::load_if_exists(repository_, options_.trust);
    if (found && std::ranges::find(found->chain().commits, attempt.id(), &Commit::attempt) !=
                     found->chain().commits.end()) {
      return true;
    }
    if (found && (!current || found->hash() != current->hash())) {
      // Our commit is known to have failed only if the chain's list of commits reaches back to our
      // generation.
      fate_unknown =
          fate_unknown || generation_of(found) - generation_of(current) > found->chain().commits.size();
      attempt.set_may_be_referenced(fate_unknown);
      if (current && found->chain().epoch != current->chain().epoch) {
        fail(ErrorClass::conflict, "the chain was recovered while this command ran; run it again");
      }
      if (!current) fail(ErrorClass::conflict, "another writer created the store at the same moment");
      reader_.accept(*found);
      current = std::move(found);
      return false;
    }
    if (resends == kMostResends) {
      if (failure) std::rethrow_exception(failure);
      fail(ErrorClass::unavailable, "{} refuses to replace a chain that has not changed",
           repository_.location());
    }
    if (found) current = std::move(found);  // the same bytes may have a new version token
    back_off(runtime_, resends + 2, std::chrono::seconds(2));
  }
}

std::vector<std::string> ChainWriter::commit(std::optional<ChainView> from, Attempt& attempt,
                                             const ChainChange& change, const RunId& run) {
  check_preconditions_work(repository_, options_.single_writer);
  // A store without preconditions would let this overwrite a commit that our background thread made.
  if (from && options_.single_writer) from = load();
  bool fate_unknown = false;
  for (unsigned races = 0; races < kMostRaces; ++races) {
    throw_if_cancelled(runtime_);
    Proposal proposal;
    try {
      proposal = propose(from, attempt, change, run);
    } catch (const Error& error) {
      // A commit that came first may have replaced a page of this chain, and deleted it.
      if (!from || error.origin() != ErrorOrigin::store || !error.allows(Recovery::reload)) throw;
      ChainView newer = load();
      if (newer.hash() == from->hash() || newer.chain().epoch != from->chain().epoch) throw;
      from = std::move(newer);
      continue;
    }
    attempt.set_may_be_referenced(true);
    if (swap(from, proposal, attempt, fate_unknown)) {
      reader_.continue_from(proposal.chain, repository_);
      if (!proposal.draft.empty()) replace_spare(proposal);
      return try_to_remove(repository_, std::move(proposal.superseded));
    }
    if (!proposal.draft.empty() && !fate_unknown) is_readable([&] { repository_.remove(proposal.draft); });
    if (races > 1) back_off(runtime_, races - 2, std::chrono::seconds(1));
  }
  fail(ErrorClass::conflict, "other writers changed the chain {} times in a row; run the command again",
       kMostRaces);
}

void ChainWriter::commit(const ChainChange& change) {
  ChainView view = load();
  Attempt attempt(repository_, view.chain().generation, runtime_);
  commit(std::move(view), attempt, change);
}

}  // namespace pulsepack

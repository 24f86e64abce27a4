// The names that errors, notices, hints and digests have in JSON and in Python. Each list is in its enum's
// order.
#include "pulsepack/advice.h"
#include "pulsepack/check_store.h"

namespace pulsepack {
namespace {

// Each of the `names` ends in a space.
template <typename Enum>
std::string_view name_at(Enum value, Enum first, std::string_view names) {
  for (int i = static_cast<int>(first); i != static_cast<int>(value) && !names.empty(); ++i)
    names.remove_prefix(names.find(' ') + 1);
  return names.empty() ? "unknown" : names.substr(0, names.find(' '));
}

}  // namespace

std::string_view name_of(ErrorClass error_class) {
  return name_at(error_class, ErrorClass::usage,
                 "usage io corrupt malformed unsupported limit mismatch wrong_base conflict not_found "
                 "missing pruned untrusted rollback bad_checkpoint unavailable denied busy torn cancelled ");
}

std::string_view name_of(ErrorOrigin origin) {
  return name_at(origin, ErrorOrigin::store, "store listing engine tensors other ");
}

std::string_view name_of(StoreCheck::Outcome outcome) {
  return name_at(outcome, StoreCheck::Outcome::passed, "ok failed skipped ");
}

std::string_view name_of(DigestScheme scheme) {
  return name_at(scheme, DigestScheme::sha256, "sha256 xxh3 ");
}

std::string_view name_of(NoticeKind kind) {
  return name_at(kind, NoticeKind::retry,
                 "retry fallback resumed waiting stale_chain key_pinned left_out unused assumed changed "
                 "deleted left_behind peer ");
}

std::string_view name_of(Advice advice) {
  return name_at(
      advice, Advice::make_key,
      "make_key give_key omit_key give_trust single_writer list_steps list_tags give_step give_higher_step "
      "give_step_pattern publish_alone insert same_run publish_with_rewind publish_alone_with_rewind rewind "
      "undo_rewind restore_abandoned exclude exclude_absent include opaque follow_links give_base "
      "skip_pruned move_away exclude_from_pull restore_files patch_files pull_in_place pull_again "
      "other_directory overwrite start_over verify_and_repair repair_lost_store repair_from_mirror "
      "recover_chain omit_recover_chain accept_older_chain verify_against give_encoding copy_store "
      "drop_kept_steps delete_tag mend_tag give_retention drop_milestones sweep_orphans "
      "give_origin give_origin_copy give_origin_key origin_unprotected omit_origin detach detach_from_copy "
      "pin_again ");
}

}  // namespace pulsepack

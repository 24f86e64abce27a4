// What a user can do about an error or a notice. The library names the remedy, and each front end words it
// with its own flags or arguments.
#pragma once

#include <string_view>

#include "pulsepack/error.h"

namespace pulsepack {

enum class Advice {
  // Keys and writers
  make_key,
  give_key,
  omit_key,
  give_trust,
  single_writer,
  // Choosing a step
  list_steps,
  list_tags,
  give_step,
  give_higher_step,
  give_step_pattern,
  publish_alone,
  insert,
  same_run,
  publish_with_rewind,  // subject: the step
  publish_alone_with_rewind,
  rewind,
  undo_rewind,        // subject: the old head's manifest
  restore_abandoned,  // subject: the step's manifest
  // Choosing files
  exclude,
  exclude_absent,  // subject: the path
  include,         // subject: the glob
  opaque,          // subject: the path
  follow_links,
  give_base,  // subject: the step
  // Reading
  skip_pruned,
  move_away,
  exclude_from_pull,
  restore_files,
  patch_files,
  pull_in_place,
  pull_again,
  other_directory,
  overwrite,
  start_over,  // subject: the directory
  // Looking after a store
  verify_and_repair,
  repair_lost_store,
  repair_from_mirror,
  recover_chain,
  omit_recover_chain,
  accept_older_chain,
  verify_against,
  give_encoding,
  copy_store,
  drop_kept_steps,
  delete_tag,  // subject: the tag
  mend_tag,    // subject: the tag
  give_retention,
  drop_milestones,
  sweep_orphans,
  // Origins
  give_origin,
  give_origin_copy,
  give_origin_key,
  origin_unprotected,
  omit_origin,
  detach,
  detach_from_copy,
  pin_again,  // subject: the tag
};

// The enumerator's name.
PULSEPACK_API std::string_view name_of(Advice advice);

}  // namespace pulsepack

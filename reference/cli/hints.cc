// The library's hints, in the command line's flags and verbs.
#include <fmt/core.h>

#include <map>

#include "console.h"
#include "pulsepack/advice.h"

namespace pulsepack::cli {

std::string with_hints(std::string_view text, const Hints& hints) {
  // Braces take the hint's subject.
  static const std::map<Advice, std::string_view> words = {
      {Advice::make_key, "make a pair with `pulsepack keygen NAME`"},
      {Advice::give_key, "pass the current key with --key"},
      {Advice::omit_key, "leave out --key, or publish to a new store"},
      {Advice::give_trust, "pass --trust to be sure of it"},
      {Advice::single_writer, "pass --single-writer if only one ever runs"},
      {Advice::list_steps, "`pulsepack log` lists the steps"},
      {Advice::list_tags, "`pulsepack tag STORE` lists the tags"},
      {Advice::give_step, "pass --step N"},
      {Advice::give_higher_step, "choose a higher --step"},
      {Advice::give_step_pattern, "say where the steps are with --step-pattern"},
      {Advice::publish_alone, "publish it by itself with --step"},
      {Advice::insert, "pass --insert to add it before the later steps"},
      {Advice::same_run, "pass --same-run if it is this run"},
      {Advice::publish_with_rewind, "pass --rewind to abandon the steps from {} on"},
      {Advice::publish_alone_with_rewind,
       "if it is whole and the later steps are to be abandoned, publish it by itself with --rewind"},
      {Advice::rewind, "`pulsepack rewind` makes it the head"},
      {Advice::undo_rewind, "`pulsepack rewind STORE --manifest {}` undoes that"},
      {Advice::restore_abandoned, "`pulsepack restore STORE DIR --manifest {}` still gives it"},
      {Advice::exclude, "leave it out with --exclude"},
      {Advice::exclude_absent, "pass --exclude {} to go on without it"},
      {Advice::include, "--include {} takes that back"},
      {Advice::opaque, "pass --opaque {} to store it unchecked"},
      {Advice::follow_links, "take it in with --follow-links"},
      {Advice::give_base, "give step {} as --base, or leave --base out"},
      {Advice::skip_pruned, "to get the rest, pass --exclude with what is gone, or --skip-pruned"},
      {Advice::move_away, "move it away"},
      {Advice::exclude_from_pull, "leave that path out with --exclude"},
      {Advice::restore_files, "use `pulsepack restore` or `pulsepack pull`"},
      {Advice::patch_files, "use `pulsepack patch`"},
      {Advice::pull_in_place, "use `pulsepack pull` to update one in place"},
      {Advice::pull_again, "run `pulsepack pull` on it again"},
      {Advice::other_directory, "name another directory"},
      {Advice::overwrite,
       "run `pulsepack pull --overwrite` on it once to replace the files that the step has"},
      {Advice::start_over, "to make {} follow this chain all the same, pull once with --start-over"},
      {Advice::verify_and_repair, "see `pulsepack verify --deep` and `pulsepack repair`"},
      {Advice::repair_lost_store, "see `pulsepack repair` if it had one"},
      {Advice::repair_from_mirror, "mend it from a mirror with `pulsepack repair --from MIRROR`"},
      {Advice::recover_chain, "build a new chain with `pulsepack repair --recover-chain`"},
      {Advice::omit_recover_chain, "leave out --recover-chain"},
      {Advice::accept_older_chain, "pass --accept-older-chain to give up the later commits"},
      {Advice::verify_against, "`pulsepack verify --step N --against` shows how it differs from one"},
      {Advice::give_encoding, "give the --encoding and --compress that it was published with"},
      {Advice::copy_store, "`pulsepack copy` makes a new one"},
      {Advice::drop_kept_steps, "give those steps up with `pulsepack copy --delete`"},
      {Advice::delete_tag, "run `pulsepack tag STORE {} --delete` when your own tags are set"},
      {Advice::mend_tag,
       "run `pulsepack tag STORE {}` with --delete, or with the --step that it should name"},
      {Advice::give_retention,
       "say what to keep with --keep-steps, --keep-anchors, --keep-every or --keep-files"},
      {Advice::drop_milestones, "--drop-milestones gives them up"},
      {Advice::sweep_orphans, "`pulsepack prune --orphans` sweeps what is left"},
      {Advice::give_origin, "say where the origin is with --origin"},
      {Advice::give_origin_copy,
       "give a local copy of its weights as --origin, or to restore, pull or detach as --base"},
      {Advice::give_origin_key, "pass that store's key with --origin-key"},
      {Advice::origin_unprotected, "pass --origin-unprotected if nobody will prune that step"},
      {Advice::omit_origin, "leave out --origin"},
      {Advice::detach, "`pulsepack detach` makes a fork stand alone"},
      {Advice::detach_from_copy, "store a local copy of its weights with `pulsepack detach --base`"},
      {Advice::pin_again, "`pulsepack tag` sets {} on that step again"},
  };
  std::string line(text);
  for (const Hint& hint : hints) {
    line += &hint == hints.data() ? "; " : ", or ";
    line += fmt::format(fmt::runtime(words.at(hint.advice)), hint.subject);
  }
  return line;
}

}  // namespace pulsepack::cli

// The verbs, in the order of `pulsepack --help`. Each has a file of its own.
#pragma once

#include <array>

#include "command.h"

namespace pulsepack::cli {

std::unique_ptr<Verb> make_publish();
std::unique_ptr<Verb> make_rewind();
std::unique_ptr<Verb> make_tag();
std::unique_ptr<Verb> make_restore();
std::unique_ptr<Verb> make_pull();
std::unique_ptr<Verb> make_log();
std::unique_ptr<Verb> make_ls();
std::unique_ptr<Verb> make_cat();
std::unique_ptr<Verb> make_compare();
std::unique_ptr<Verb> make_stats();
std::unique_ptr<Verb> make_prune();
std::unique_ptr<Verb> make_compact();
std::unique_ptr<Verb> make_verify();
std::unique_ptr<Verb> make_repair();
std::unique_ptr<Verb> make_copy();
std::unique_ptr<Verb> make_runs();
std::unique_ptr<Verb> make_detach();
std::unique_ptr<Verb> make_check_store();
std::unique_ptr<Verb> make_keygen();
std::unique_ptr<Verb> make_rotate_key();
std::unique_ptr<Verb> make_completion();
std::unique_ptr<Verb> make_diff();
std::unique_ptr<Verb> make_patch();
std::unique_ptr<Verb> make_digest();
std::unique_ptr<Verb> make_inspect();

struct VerbEntry {
  std::string_view task;  // the heading in the help
  std::string_view name;
  std::unique_ptr<Verb> (*make)();
};

inline constexpr auto kVerbs = std::to_array<VerbEntry>({
    {"Publish a run", "publish", make_publish},
    {"Publish a run", "rewind", make_rewind},
    {"Publish a run", "tag", make_tag},
    {"Get weights back", "restore", make_restore},
    {"Get weights back", "pull", make_pull},
    {"Look into a run", "log", make_log},
    {"Look into a run", "ls", make_ls},
    {"Look into a run", "cat", make_cat},
    {"Look into a run", "compare", make_compare},
    {"Look into a run", "stats", make_stats},
    {"Keep a store small and whole", "prune", make_prune},
    {"Keep a store small and whole", "compact", make_compact},
    {"Keep a store small and whole", "verify", make_verify},
    {"Keep a store small and whole", "repair", make_repair},
    {"Keep a store small and whole", "copy", make_copy},
    {"Look after a lab", "runs", make_runs},
    {"Look after a lab", "detach", make_detach},
    {"Set up", "check-store", make_check_store},
    {"Set up", "keygen", make_keygen},
    {"Set up", "rotate-key", make_rotate_key},
    {"Set up", "completion", make_completion},
    {"Work without a store", "diff", make_diff},
    {"Work without a store", "patch", make_patch},
    {"Work without a store", "digest", make_digest},
    {"Work without a store", "inspect", make_inspect},
});

}  // namespace pulsepack::cli

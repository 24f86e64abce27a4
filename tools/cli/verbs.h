// The verbs, in the order of `pulsepack --help`. Each has a file of its own.
#pragma once

#include <array>

#include "command.h"

namespace pulsepack::cli {

std::unique_ptr<Verb> make_publish();
std::unique_ptr<Verb> make_restore();
std::unique_ptr<Verb> make_pull();
std::unique_ptr<Verb> make_diff();
std::unique_ptr<Verb> make_patch();
std::unique_ptr<Verb> make_log();
std::unique_ptr<Verb> make_inspect();
std::unique_ptr<Verb> make_digest();
std::unique_ptr<Verb> make_compact();
std::unique_ptr<Verb> make_prune();
std::unique_ptr<Verb> make_stats();
std::unique_ptr<Verb> make_keygen();
std::unique_ptr<Verb> make_rotate_key();
std::unique_ptr<Verb> make_verify();
std::unique_ptr<Verb> make_repair();
std::unique_ptr<Verb> make_copy();

struct VerbEntry {
  std::string_view name;
  std::unique_ptr<Verb> (*make)();
};

inline constexpr auto kVerbs = std::to_array<VerbEntry>({
    {"publish", make_publish},
    {"restore", make_restore},
    {"pull", make_pull},
    {"diff", make_diff},
    {"patch", make_patch},
    {"log", make_log},
    {"inspect", make_inspect},
    {"digest", make_digest},
    {"compact", make_compact},
    {"prune", make_prune},
    {"stats", make_stats},
    {"keygen", make_keygen},
    {"rotate-key", make_rotate_key},
    {"verify", make_verify},
    {"repair", make_repair},
    {"copy", make_copy},
});

}  // namespace pulsepack::cli

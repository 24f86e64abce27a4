#include "command.h"

#include <CLI/CLI.hpp>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/option_values.h"
#include "base/process.h"
#include "base/text.h"
#include "console.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

Command::Parser naming_option(const std::string& name, Command::Parser parse) {
  return [name, parse = std::move(parse)](const std::string& value) {
    try {
      parse(value);
    } catch (const Error& error) {
      throw error.with_message(name + ": " + error.what());
    }
  };
}

// Before the verb does any work. A value may be a URL only if the help calls it a store or a URL.
void refuse_misplaced_urls(const CLI::App& verb) {
  for (const CLI::Option* option : verb.get_options()) {
    const std::string kind = option->nonpositional() ? option->get_type_name() : option->get_name();
    if (kind.starts_with("STORE") || kind == "SOURCE" || kind == "DESTINATION" || kind == "URL") continue;
    const Command::Parser check = naming_option(option->get_name(), check_local_path);
    for (const std::string& value : option->results()) check(value);
  }
}

void add_common_options(Command& command, ConsoleOptions& options) {
  command.group("General options", [&] {
    command.option("--threads", "N",
                   "Threads for coding and hashing (default: one for each core that it may use)",
                   [&](const std::string& value) { options.threads = parse_number(value, 1, 1024); });
    command.flag("--json", "Print results as JSON, one object a line", options.json);
    command.flag("-q,--quiet", "Print no progress, notices or summaries", options.quiet);
  });
}

// The fewest insertions, removals and replacements of a letter that turn one word into the other.
std::size_t edit_distance(std::string_view one, std::string_view other) {
  std::vector<std::size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : one) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == other[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

std::string describe_unknown_verb(const std::string& word) {
  // What other tools call our verbs.
  std::vector<std::pair<std::string_view, std::string_view>> meanings = {
      {"push", "publish"},     {"upload", "publish"},   {"watch", "publish --watch"},
      {"download", "restore"}, {"checkout", "restore"}, {"follow", "pull --follow"},
      {"fetch", "pull"},       {"list", "log"},         {"history", "log"},
      {"check", "verify"},     {"gc", "prune"},         {"rollback", "rewind"},
      {"apply", "patch"},      {"help", "--help"},      {"version", "--version"}};
  for (const VerbEntry& verb : kVerbs) meanings.emplace(meanings.begin(), verb.name, verb.name);
  const auto distance = [&](const auto& meaning) {
    return word.size() > 2 && meaning.first.starts_with(word) ? 0 : edit_distance(word, meaning.first);
  };
  const auto closest = std::ranges::min(meanings, {}, distance);
  return fmt::format("there is no verb {}; {}", quote(word),
                     distance(closest) <= std::min<std::size_t>(2, word.size() / 2)
                         ? fmt::format("did you mean `pulsepack {}`?", closest.second)
                         : "`pulsepack --help` lists them");
}

}  // namespace

void Command::describe(const std::string& summary, const std::string& example) {
  app_.description(summary);
  app_.footer("Example:\n  " + example);
}

void Command::argument(const std::string& name, const std::string& help, std::string& value) {
  app_.add_option(name, value, help)->type_name("")->required();
}

void Command::optional_argument(const std::string& name, const std::string& help, std::string& value) {
  app_.add_option(name, value, help)->type_name("");
}

void Command::arguments(const std::string& name, const std::string& help, std::vector<std::string>& values) {
  app_.add_option(name, values, help)->type_name("")->required();
}

void Command::flag(const std::string& name, const std::string& help, bool& value) {
  app_.add_flag(name, value, help);
}

void Command::option(const std::string& name, const std::string& value_name, const std::string& help,
                     Parser parse) {
  app_.add_option_function<std::string>(name, naming_option(name, std::move(parse)), help)
      ->type_name(value_name);
}

void Command::required_option(const std::string& name, const std::string& value_name, const std::string& help,
                              std::string& value) {
  app_.add_option(name, value, help)->type_name(value_name)->required();
}

void Command::repeated_option(const std::string& name, const std::string& value_name, const std::string& help,
                              Parser parse) {
  // Not as a vector, which CLI11 would split at commas if it looked like "[a,b]".
  const auto parse_each = [parse = naming_option(name, std::move(parse))](const CLI::results_t& values) {
    for (const std::string& value : values) parse(value);
    return true;
  };
  app_.add_option(name, parse_each, help + " (repeatable)")->type_name(value_name)->take_all();
}

void Command::path_option(const std::string& name, const std::string& value_name, const std::string& help,
                          std::optional<fs::path>& value) {
  option(name, value_name, help, [&value](const std::string& text) { value = text; });
}

void Command::glob_option(const std::string& name, const std::string& help, std::vector<std::string>& globs) {
  repeated_option(name, "GLOB", help, [&globs](const std::string& text) { globs.push_back(text); });
}

void Command::forbid_together(const std::string& one, const std::string& other) {
  app_.get_option(one)->excludes(other);
}

void Command::group(const std::string& heading, const std::function<void()>& declare) {
  const std::string usual = app_.option_defaults()->get_group();
  app_.option_defaults()->group(heading);
  declare();
  app_.option_defaults()->group(usual);
}

std::vector<VerbSyntax> Command::all_verbs() const {
  std::vector<VerbSyntax> verbs;
  for (const CLI::App* verb : std::as_const(*app_.get_parent()).get_subcommands({})) {
    verbs.push_back({verb->get_name(), verb->get_description()});
    for (const CLI::Option* option : verb->get_options()) {
      if (!option->nonpositional()) continue;
      const std::string value_name = option->get_items_expected_max() > 0 ? option->get_type_name() : "";
      verbs.back().options.push_back({option->get_lnames().front(), value_name, option->get_description()});
    }
  }
  return verbs;
}

int run_command_line(int argc, const char* const* argv) {
  reserve_standard_descriptors();
  CLI::App app("Stores and ships the weights of a training run, bit for bit.", "pulsepack");
  app.set_version_flag("--version", "pulsepack " PULSEPACK_VERSION);
  app.footer(
      "A store holds the steps of one training run. Its newest step is the head.\n"
      "`pulsepack VERB --help` lists a verb's options.\n\n"
      "Example:\n  pulsepack publish store run/checkpoint-*\n  pulsepack restore store out --step 500");
  app.require_subcommand(0, 1);

  ConsoleOptions options;
  Command top(app);
  add_common_options(top, options);
  std::vector<std::pair<CLI::App*, std::unique_ptr<Verb>>> verbs;
  app.get_formatter()->label("SUBCOMMAND", "VERB");
  app.get_formatter()->label("Positionals", "Arguments");
  for (const auto& [task, name, make] : kVerbs) {
    verbs.emplace_back(app.add_subcommand(std::string(name))->group(std::string(task)), make());
    Command command(*verbs.back().first);
    verbs.back().second->declare(command);
    add_common_options(command, options);
  }

  try {
    app.parse(argc, argv);
    for (const auto& [parser, verb] : verbs) {
      if (!parser->parsed()) continue;
      refuse_misplaced_urls(*parser);
      Console console(options);
      verb->run(console);
      return 0;
    }
    write_to_stderr(app.help());
    return static_cast<int>(ErrorClass::usage);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    const auto rest = app.remaining();
    const bool is_unknown_verb = chosen.empty() && !rest.empty() && !rest.front().starts_with('-');
    const std::string verb = chosen.empty() ? "" : chosen.front()->get_name() + " ";
    const std::string message = is_unknown_verb
                                    ? describe_unknown_verb(rest.front())
                                    : fmt::format("{}; see `pulsepack {}--help`", escape(error.what()), verb);
    return report_error(std::make_exception_ptr(Error(ErrorClass::usage, message)), options);
  } catch (const std::exception&) {
    return report_error(std::current_exception(), options);
  }
}

}  // namespace pulsepack::cli

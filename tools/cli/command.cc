#include "command.h"

#include <CLI/CLI.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "values.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

Command::Parser naming_option(const std::string& name, Command::Parser parse) {
  return [name, parse = std::move(parse)](const std::string& value) {
    try {
      parse(value);
    } catch (const Error& error) {
      throw Error(error.error_class(), name + ": " + error.what());
    }
  };
}

void add_common_options(Command& command, ConsoleOptions& options) {
  command.option("--threads", "N", "Threads for coding and hashing (default: one for each core)",
                 [&](const std::string& value) { options.threads = parse_number(value, 1, 1024); });
  command.flag("--json", "Print results as JSON, one object a line", options.json);
  command.flag("-q,--quiet", "Print no progress, notices or summaries", options.quiet);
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

void Command::number_option(const std::string& name, const std::string& help, std::uint64_t& value) {
  option(name, "N", help, [&value](const std::string& text) { value = parse_number(text); });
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

int run_command_line(int argc, const char* const* argv) {
  CLI::App app("Stores and ships the weights of a training run, bit for bit.", "pulsepack");
  app.set_version_flag("--version", "pulsepack " PULSEPACK_VERSION);
  app.footer(
      "Example:\n  pulsepack publish store run/checkpoint-*\n  pulsepack restore store out --step 500");
  app.require_subcommand(0, 1);

  ConsoleOptions options;
  Command top(app);
  add_common_options(top, options);
  std::vector<std::pair<CLI::App*, std::unique_ptr<Verb>>> verbs;
  for (const auto& [name, make] : kVerbs) {
    verbs.emplace_back(app.add_subcommand(std::string(name)), make());
    Command command(*verbs.back().first);
    verbs.back().second->declare(command);
    add_common_options(command, options);
  }

  try {
    app.parse(argc, argv);
    for (const auto& [parser, verb] : verbs) {
      if (!parser->parsed()) continue;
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
    const std::string verb = chosen.empty() ? "" : chosen.front()->get_name() + " ";
    return report_error(
        Error(ErrorClass::usage, fmt::format("{}; see `pulsepack {}--help`", escape(error.what()), verb)),
        options);
  } catch (const std::exception& error) {
    return report_error(error, options);
  }
}

}  // namespace pulsepack::cli

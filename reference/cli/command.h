// Declaring a verb's arguments. It keeps CLI11, which is slow to compile, out of the verbs.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace CLI {
class App;
}

namespace pulsepack::cli {

class Console;

struct OptionSyntax {
  std::string name;        // the long one, without its dashes
  std::string value_name;  // empty for a flag
  std::string help;
};

struct VerbSyntax {
  std::string name;
  std::string summary;
  std::vector<OptionSyntax> options;
};

class Command {
 public:
  using Parser = std::function<void(const std::string&)>;

  explicit Command(CLI::App& app) : app_(app) {}

  void describe(const std::string& summary, const std::string& example);

  void argument(const std::string& name, const std::string& help, std::string& value);
  void optional_argument(const std::string& name, const std::string& help, std::string& value);
  void arguments(const std::string& name, const std::string& help, std::vector<std::string>& values);

  void flag(const std::string& name, const std::string& help, bool& value);
  // `parse` runs if the option is given, and throws an Error for a bad value.
  void option(const std::string& name, const std::string& value_name, const std::string& help, Parser parse);
  void required_option(const std::string& name, const std::string& value_name, const std::string& help,
                       std::string& value);
  void repeated_option(const std::string& name, const std::string& value_name, const std::string& help,
                       Parser parse);

  void path_option(const std::string& name, const std::string& value_name, const std::string& help,
                   std::optional<fs::path>& value);
  void glob_option(const std::string& name, const std::string& help, std::vector<std::string>& globs);

  // Makes it a usage error to give both options.
  void forbid_together(const std::string& one, const std::string& other);
  // The help lists the options that `declare` adds under a heading of their own.
  void group(const std::string& heading, const std::function<void()>& declare);

  // Of the whole program, once all verbs are declared.
  std::vector<VerbSyntax> all_verbs() const;

 private:
  CLI::App& app_;
};

class Verb {
 public:
  virtual ~Verb() = default;
  virtual void declare(Command& command) = 0;
  virtual void run(Console& console) = 0;
};

// Parses the command line, runs its verb and returns the exit code.
int run_command_line(int argc, const char* const* argv);

}  // namespace pulsepack::cli

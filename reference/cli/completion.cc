// Completion scripts for shells, made from the verbs' own declarations.
#include <fmt/ranges.h>

#include <algorithm>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

// The literal words of a value's name, with spaces between: "N|auto" has "auto", and "zstd[:LEVEL]" has
// "zstd".
std::string choices_of(std::string_view value_name) {
  std::vector<std::string_view> words;
  while (!value_name.empty()) {
    const std::string_view word = value_name.substr(0, value_name.find('|'));
    if (word.front() >= 'a' && word.front() <= 'z') words.push_back(word.substr(0, word.find('[')));
    value_name.remove_prefix(std::min(word.size() + 1, value_name.size()));
  }
  return fmt::format("{}", fmt::join(words, " "));
}

// Where it offers no word, the shell completes a file's name.
std::string bash_script(const std::vector<VerbSyntax>& verbs) {
  std::vector<std::string> verb_names;
  std::string cases;
  for (const VerbSyntax& verb : verbs) {
    verb_names.push_back(verb.name);
    std::vector<std::string> names;
    for (const OptionSyntax& option : verb.options) {
      names.push_back("--" + option.name);
      if (const std::string choices = choices_of(option.value_name); !choices.empty())
        cases += fmt::format("    '{} {} '*) offered='{}' ;;\n", verb.name, names.back(), choices);
    }
    cases += fmt::format("    '{} '*' -') offered='{}' ;;\n", verb.name, fmt::join(names, " "));
  }
  return fmt::format(R"(_pulsepack() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} verb='' offered='' i
  for ((i = COMP_CWORD - 1; i > 0; i--)); do
    [[ ${{COMP_WORDS[i]}} == [a-z]* ]] && verb=${{COMP_WORDS[i]}}
  done
  case "$verb ${{COMP_WORDS[COMP_CWORD - 1]}} ${{word:0:1}}" in
    ' '*) offered='{} --help --version' ;;
{}  esac
  [[ -z $offered ]] || COMPREPLY=($(compgen -W "$offered" -- "$word"))
}}
complete -o default -F _pulsepack pulsepack)",
                     fmt::join(verb_names, " "), cases);
}

std::string quoted_for_fish(std::string_view text) {
  return (std::ostringstream() << std::quoted(text, '\'')).str();
}

std::string fish_script(const std::vector<VerbSyntax>& verbs) {
  std::vector<std::string> lines;
  for (const VerbSyntax& verb : verbs) {
    lines.push_back(fmt::format("complete -c pulsepack -n __fish_use_subcommand -f -a {} -d {}", verb.name,
                                quoted_for_fish(verb.summary)));
    for (const OptionSyntax& option : verb.options) {
      const std::string choices = choices_of(option.value_name);
      const std::string value =
          !choices.empty() ? fmt::format(" -x -a '{}'", choices) : (option.value_name.empty() ? "" : " -r");
      lines.push_back(fmt::format("complete -c pulsepack -n '__fish_seen_subcommand_from {}' -l {}{} -d {}",
                                  verb.name, option.name, value, quoted_for_fish(option.help)));
    }
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

class CompletionVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Print a script with which a shell completes verbs and options",
                     "pulsepack completion bash > ~/.local/share/bash-completion/completions/pulsepack");
    command.argument("SHELL", "bash, zsh or fish", shell_);
    command_.emplace(command);
  }

  void run(Console& console) override {
    if (shell_ != "bash" && shell_ != "zsh" && shell_ != "fish")
      fail(ErrorClass::usage, "{} is not bash, zsh or fish", quote(shell_));
    const std::vector<VerbSyntax> verbs = command_.value().all_verbs();
    std::string script = shell_ == "fish" ? fish_script(verbs) : bash_script(verbs);
    if (shell_ == "zsh") script.insert(0, "autoload -U +X bashcompinit && bashcompinit\n");
    console.result({{"script", script}}, script);
  }

 private:
  std::string shell_;
  std::optional<Command> command_;
};

}  // namespace

std::unique_ptr<Verb> make_completion() { return std::make_unique<CompletionVerb>(); }

}  // namespace pulsepack::cli

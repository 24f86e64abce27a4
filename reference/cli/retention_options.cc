#include "retention_options.h"

#include "base/fail.h"
#include "base/text.h"
#include "values.h"

namespace pulsepack::cli {

void add_retention_options(Command& command, std::optional<Retention>& retention, const Retention& defaults) {
  const auto policy = [&retention, defaults]() -> Retention& {
    return retention ? *retention : retention.emplace(defaults);
  };
  const auto add_count = [&](const std::string& name, std::string help, std::uint64_t Retention::*rule,
                             std::uint64_t lowest) {
    if (defaults.*rule != 0) help += fmt::format(" (default: {})", defaults.*rule);
    command.option(name, "N", help,
                   [=](const std::string& value) { policy().*rule = parse_number(value, lowest); });
  };
  add_count("--keep-steps", "Keep the last N steps", &Retention::keep_steps, 1);
  add_count("--keep-anchors", "Keep the last N anchors, and their steps", &Retention::keep_anchors, 0);
  add_count("--keep-every", "Keep the steps that N divides", &Retention::keep_every, 1);
  command.repeated_option(
      "--keep-files", "GLOB=N[,every=M]",
      "Keep the files that match in only the last N steps, those that M divides, and tagged ones",
      [=](std::string value) {
        constexpr std::string_view kEvery = ",every=";
        std::uint64_t keep_every = 0;
        if (const std::size_t at = value.rfind(kEvery); at != std::string::npos) {
          keep_every = parse_number(value.substr(at + kEvery.size()), 1);
          value.resize(at);
        }
        const std::size_t split = value.rfind('=');
        if (split == 0 || split == std::string::npos)
          fail(ErrorClass::usage, "{} is not GLOB=N, such as optimizer.pt=2", quote(value));
        policy().files.push_back(
            {value.substr(0, split), parse_number(value.substr(split + 1), 1), keep_every});
      });
}

}  // namespace pulsepack::cli

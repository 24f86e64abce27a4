#include "pulsepack/runs.h"

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "report/origin_json.h"
#include "report/wording.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

Json run_json(const ListedRun& run) {
  if (run.error)
    return {{"path", run.path}, {"error", name_of(run.error->error_class())}, {"message", run.error->what()}};
  return {{"path", run.path},
          {"error", nullptr},
          {"run", run.run.hex()},
          {"head", number_of(run.head)},
          {"steps", run.steps},
          {"size", run.size},
          {"forks", run.forks},
          {"origin", origin_json(run.origin)},
          {"origin_path", run.origin_path.empty() ? Json() : Json(run.origin_path)}};
}

std::vector<std::string> run_row(const ListedRun& run) {
  if (run.error)
    return {escape(run.path), "-", "-", "-", "-", fmt::format("(unreadable: {})", run.error->what())};
  std::optional<Origin> origin = run.origin;
  if (origin && !run.origin_path.empty()) origin->location = run.origin_path;
  return {escape(run.path),
          std::to_string(number_of(run.head)),
          std::to_string(run.steps),
          format_size(run.size),
          run.forks == 0 ? "-" : std::to_string(run.forks),
          origin ? describe_origin(*origin) : "-"};
}

class RunsVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("List every run below a prefix, with its head, size and origin",
                     "pulsepack runs s3://lab");
    command.argument("STORES", "A directory, s3://bucket/prefix or gs://bucket/prefix with stores below it",
                     prefix_.location);
    add_network_options(command, prefix_.network);
    add_trust_option(command, trust_);
  }

  void run(Console& console) override {
    const std::vector<ListedRun> runs =
        list_runs(*prefix_.open(console.runtime()), trust_, console.runtime());
    Json json = {{"runs", Json::array()}};
    std::vector<std::vector<std::string>> rows = {{"run", "head", "steps", "size", "forks", "origin"}};
    std::uint64_t size = 0;
    for (const ListedRun& run : runs) {
      json["runs"].push_back(run_json(run));
      rows.push_back(run_row(run));
      size += run.size;
    }
    json["size"] = size;
    console.result(json, fmt::format("{} in {}{}", format_size(size), count_of(runs.size(), "run"),
                                     runs.empty() ? "" : "\n" + format_table(rows)));
    for (const ListedRun& run : runs) {
      if (run.error)
        fail_because(*run.error, {}, "{} cannot be read: {}", quote(run.path), run.error->what());
    }
  }

 private:
  StoreArgument prefix_;
  std::optional<PublicKey> trust_;
};

}  // namespace

std::unique_ptr<Verb> make_runs() { return std::make_unique<RunsVerb>(); }

}  // namespace pulsepack::cli

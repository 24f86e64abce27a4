#include "pulsepack/repair.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "console.h"
#include "damage_report.h"
#include "format/keys.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

// A damaged mirror may lack some of a store's entries, and a checkpoint may happen to have one.
bool looks_like_store(const std::string& location) {
  int entries = 0;
  for (const std::string& name : {kChainKey, kManifestFolder, kAnchorFolder, kDeltaFolder}) {
    if (is_present(fs::path(location) / name)) ++entries;
  }
  return entries >= 2 || location.find("://") != std::string::npos;
}

std::pair<std::string_view, std::string_view> name_and_words_for(Remedy remedy) {
  if (remedy == Remedy::mirror) return {"mirror", "put back from a mirror"};
  if (remedy == Remedy::recoded) return {"recoded", "made again, byte for byte"};
  return {"commit", "replaced in a new commit"};
}

class RepairVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Find a store's bad objects, and replace them",
                     "pulsepack repair s3://bucket/run --from /backup/run --trust trainer.pub");
    store_.declare(command);
    command.repeated_option("--from", "STORE_OR_CHECKPOINT", "A mirror, or a local copy of any kept step",
                            [&](const std::string& value) { sources_.push_back(value); });
    command.flag("--accept-older-chain",
                 "Replace a lost chain with a mirror's even if that gives up later steps",
                 options_.accept_older_chain);
    command.flag("--recover-chain", "Build a new chain from a listing, and sign it with --key", recover_);
    command.flag("--unsigned", "With --recover-chain, for a store that has no key", unsigned_);
    add_writer_options(command, options_.writer);
    add_encoding_options(command, options_.encoding);
    add_input_options(command, options_.input);
    command.forbid_together("--recover-chain", "--accept-older-chain");
    command.forbid_together("--unsigned", "--key");
  }

  void run(Console& console) override {
    if (recover_ && !options_.writer.key && !unsigned_)
      fail(ErrorClass::usage, "--recover-chain needs --key, or --unsigned if the store never had a key");
    if (unsigned_ && !recover_) fail(ErrorClass::usage, "--unsigned goes only with --recover-chain");
    open_sources(console.runtime());
    const std::shared_ptr<Store> store = store_.open(console.runtime());
    if (recover_) report_recovery(console, recover_chain(*store, options_, console.runtime()));
    report_repair(console, repair(*store, options_, console.runtime()));
  }

 private:
  void open_sources(const Runtime& runtime) {
    for (const std::string& source : sources_) {
      if (looks_like_store(source)) {
        options_.mirrors.push_back(open_store(source, store_.network, runtime));
      } else if (status_of(source)) {
        options_.checkpoints.emplace_back(source);
      } else {
        fail(ErrorClass::not_found, "--from: there is no store or checkpoint at {}", quote(source));
      }
    }
  }

  static void report_recovery(Console& console, RecoveredChain recovered) {
    recovered.caveats.back() = with_hints(recovered.caveats.back(), recovered.hints);
    std::string text = fmt::format("recovered {} ({} abandoned) as epoch {}; the head is step {}",
                                   count_of(recovered.steps, "step"), recovered.abandoned_steps,
                                   recovered.epoch, number_of(recovered.head));
    for (const std::string& line : recovered.left_out) text += "\nleft out: " + line;
    for (const std::string& line : recovered.caveats) text += "\nbeware: " + line;
    console.result({{"epoch", recovered.epoch},
                    {"head", number_of(recovered.head)},
                    {"steps", recovered.steps},
                    {"abandoned_steps", recovered.abandoned_steps},
                    {"left_out", recovered.left_out},
                    {"caveats", recovered.caveats}},
                   text);
  }

  static void report_repair(Console& console, const Repaired& repaired) {
    Json json = {{"mended", Json::array()}, {"new_edges", repaired.new_edges}};
    std::string text = fmt::format("{} mended{}", count_of(repaired.mended.size(), "object"),
                                   repaired.damage.empty() ? "; every byte and digest is right" : "");
    for (const MendedObject& mended : repaired.mended) {
      const auto [name, words] = name_and_words_for(mended.remedy);
      json["mended"].push_back({{"object", mended.object}, {"remedy", name}});
      text += fmt::format("\nmended: {}: {}", mended.object, words);
    }
    for (const Step step : repaired.new_edges)
      text += fmt::format("\nadded: a new anchor or delta for step {}", number_of(step));
    report_damage(
        console, json, text, repaired.damage,
        "give a mirror that has these objects, or a checkpoint of the first lost step, with --from");
  }

  StoreArgument store_;
  std::vector<std::string> sources_;
  bool recover_ = false;
  bool unsigned_ = false;
  RepairOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_repair() { return std::make_unique<RepairVerb>(); }

}  // namespace pulsepack::cli

#include "pulsepack/verify.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "damage_report.h"
#include "report/origin_json.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class VerifyVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Check that a store, or one step of it, is intact",
                     "pulsepack verify s3://bucket/run --deep --trust trainer.pub");
    store_.declare(command);
    command.flag("--deep", "Also hash every byte, and rebuild every step in scratch space", deep_);
    step_.declare(command, "Check only this step (default with --against: the head)");
    command.path_option("--against", "CHECKPOINT", "Compare the step with this checkpoint", options_.against);
    add_input_options(command, options_.input);
    add_trust_option(command, options_.trust);
  }

  void run(Console& console) override {
    const InputOptions& input = options_.input;
    if (!options_.against && (!input.exclude.empty() || !input.opaque.empty() || input.follow_links))
      fail(ErrorClass::usage, "--exclude, --opaque and --follow-links need --against");
    const std::shared_ptr<Store> store = store_.open(console.runtime());
    if (step_.is_given || options_.against) {
      options_.step = step_.selector;
      report_step(console, verify_step(*store, options_, console.runtime()));
    } else {
      report_store(console, verify(*store, {options_.trust, deep_}, console.runtime()));
    }
  }

 private:
  void report_store(Console& console, const Verified& verified) const {
    Json json = {{"run", verified.run.hex()},
                 {"generation", verified.generation},
                 {"key", verified.key ? Json(verified.key->hex()) : Json()},
                 {"trusted", options_.trust.has_value()},
                 {"deep", deep_},
                 {"steps", verified.steps},
                 {"objects", verified.objects},
                 {"size", verified.size},
                 {"origin", origin_json(verified.origin)}};
    const std::string signer = !verified.key    ? "not signed"
                               : options_.trust ? "signed by a trusted key"
                                                : "signed by " + verified.key->hex() + " (no --trust given)";
    const std::string_view verdict = !verified.damage.empty() ? "damaged"
                                     : deep_                  ? "every byte and digest is right"
                                                              : "all present (--deep checks their bytes)";
    report_damage(console, json,
                  fmt::format("{} in {}, {}{}, {}: {}", count_of(verified.steps, "step"),
                              count_of(verified.objects, "object"), format_size(verified.size),
                              verified.origin ? ", and what it borrows" : "", signer, verdict),
                  verified.damage, "see `pulsepack repair --help`");
  }

  void report_step(Console& console, const VerifiedStep& verified) const {
    constexpr std::size_t kMostLines = 20;
    const std::uint64_t step = number_of(verified.step);
    Json json = {{"step", step}, {"manifest", verified.manifest.hex()}, {"deltas", verified.deltas}};
    add_digests(json, verified.digests);
    const std::optional<ContentDigest>& digest = verified.digests.checkpoint;
    std::string text = digest
                           ? fmt::format("step {} rebuilds to the checkpoint digest {}", step, digest->hex())
                           : fmt::format("step {} rebuilds, except for {}", step,
                                         count_of(verified.pruned_files, "pruned file"));
    json["pruned_files"] = verified.pruned_files;
    if (options_.against) {
      json["differences"] = verified.differences;
      json["same_weights"] = verified.same_weights;
      if (verified.differences.empty())
        text += fmt::format(", and {} matches it", escape(options_.against->native()));
    }
    if (verified.differences.empty()) {
      console.summary(json, text);
      return;
    }
    for (std::size_t i = 0; i < std::min(verified.differences.size(), kMostLines); ++i)
      text += "\n" + verified.differences[i];
    console.result(json, text);
    fail(ErrorClass::mismatch, "{} is not step {}: {}{}{}", quote(options_.against->native()), step,
         count_of(verified.differences.size(), "difference"),
         verified.same_weights ? ", although the weights are the same" : "",
         verified.differences.size() > kMostLines ? "; --json lists them all" : "");
  }

  StoreArgument store_;
  bool deep_ = false;
  StepArgument step_;
  VerifyStepOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_verify() { return std::make_unique<VerifyVerb>(); }

}  // namespace pulsepack::cli

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "console.h"
#include "pulsepack/step_reader.h"
#include "report/wording.h"
#include "shared_options.h"
#include "tensors/names.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class LsVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("List the files of a step, or its tensors",
                     "pulsepack ls s3://bucket/run --step best --tensors");
    store_.declare(command);
    step_.declare(command);
    command.flag("--tensors", "List the tensors of its safetensors files", lists_tensors_);
    add_trust_option(command, trust_);
  }

  void run(Console& console) override {
    const StepReader reader(store_.open(console.runtime()), step_.selector, trust_, console.runtime());
    const StepInfo info = reader.step();
    Json json = {{"step", number_of(info.step)}, {"manifest", info.manifest.hex()}, {"files", Json::array()}};
    std::vector<std::vector<std::string>> rows{{"size", "file"}};
    for (const StoredFile& file : reader.files()) {
      json["files"].push_back({{"path", file.path}, {"size", file.size}, {"pruned", file.is_pruned}});
      rows.push_back({format_size(file.size), escape(file.path) + (file.is_pruned ? " (pruned)" : "")});
    }
    if (lists_tensors_) {
      json["tensors"] = Json::array();
      rows = {{"size", "type", "tensor"}};
      for (const StoredTensor& tensor : reader.tensors()) {
        json["tensors"].push_back({{"name", tensor.name},
                                   {"file", tensor.file},
                                   {"dtype", tensor.dtype},
                                   {"shape", tensor.shape},
                                   {"size", tensor.size}});
        rows.push_back(
            {format_size(tensor.size), describe_type(tensor.dtype, tensor.shape), escape(tensor.name)});
      }
    }
    console.result(json, format_table(rows));
  }

 private:
  StoreArgument store_;
  StepArgument step_;
  bool lists_tensors_ = false;
  std::optional<PublicKey> trust_;
};

}  // namespace

std::unique_ptr<Verb> make_ls() { return std::make_unique<LsVerb>(); }

}  // namespace pulsepack::cli

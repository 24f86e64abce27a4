#include "pulsepack/compact.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

class CompactVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Add merged deltas, so that a reader who is far behind fetches less",
                     "pulsepack compact s3://bucket/run --key trainer.key");
    store_.declare(command);
    add_encoding_options(command, options_.encoding);
    add_writer_options(command, options_.writer);
  }

  void run(Console& console) override {
    const std::vector<MergedDelta> added =
        compact(*store_.open(console.runtime()), options_, console.runtime());
    Json deltas = Json::array();
    std::uint64_t size = 0;
    for (const MergedDelta& delta : added) {
      deltas.push_back({{"base", number_of(delta.base)},
                        {"step", number_of(delta.target)},
                        {"size", delta.size},
                        {"replaces", delta.replaces}});
      size += delta.size;
    }
    console.summary({{"merged_deltas", deltas}, {"written_size", size}},
                    added.empty() ? "nothing to merge"
                                  : fmt::format("added {}, {} in all", count_of(added.size(), "merged delta"),
                                                format_size(size)));
  }

 private:
  StoreArgument store_;
  CompactOptions options_;
};

}  // namespace

std::unique_ptr<Verb> make_compact() { return std::make_unique<CompactVerb>(); }

}  // namespace pulsepack::cli

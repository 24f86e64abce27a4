#include "pulsepack/rewind.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "publish/step_append.h"

namespace pulsepack {

Rewound rewind(Store& store, Step step, const WriterOptions& writer, const Runtime& runtime) {
  ChainWriter chain_writer(store, writer, runtime);
  Rewound rewound;
  chain_writer.reader().with_chain([&](const ChainView& view) {
    const StepRecord old = view.select({step});
    const StepContents contents = fetch_contents(store, view.identity().run, old);
    rewound = {step, old.manifest.sha256, contents.manifest.digests, old.serial == view.head().serial};
    if (rewound.was_head) return;
    const Layout& layout = *contents.layout;
    const ItemSet kept = kept_items(layout, old);
    if (std::find(kept.begin(), kept.end(), false) - kept.begin() < std::ssize(layout.tensors())) {
      fail(ErrorClass::pruned, "step {} has lost {} to pruning; publish it again with --rewind",
           number_of(step), describe_dropped_files(layout, old));
    }
    view.search([&](const StepRecord& later) {
      if (!later.abandoned && later.step > step) rewound.abandoned.push_back(later.step);
      return later.serial == old.serial;
    });
    std::ranges::reverse(rewound.abandoned);

    Transaction transaction(store, view.chain().generation, runtime);
    const UploadedStep restated = restate_step(view, old, {}, transaction, runtime);
    const StepRecord record{view.head().serial + 1, step,  restated.contents.ref,
                            {restated.edge},        false, old.dropped_files};
    chain_writer.commit(view, transaction, appending(record, &old));
    rewound.manifest = record.manifest.sha256;
    if (!old.dropped_files.empty()) {
      notify(runtime, fmt::format("step {} is the head without {}, which pruning took", number_of(step),
                                  describe_dropped_files(layout, old)));
    }
  });
  return rewound;
}

}  // namespace pulsepack

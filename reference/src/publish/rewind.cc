#include "pulsepack/rewind.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "publish/step_append.h"
#include "pulsepack/advice.h"

namespace pulsepack {

Rewound rewind(Store& store, Step step, const WriterOptions& writer, const Runtime& runtime) {
  return rewind(store, StepSelector{step}, writer, runtime);
}

Rewound rewind(Store& store, const StepSelector& selector, const WriterOptions& writer,
               const Runtime& runtime) {
  const Repository repository(store, runtime);
  ChainWriter chain_writer(repository, writer, runtime);
  Rewound rewound;
  chain_writer.reader().with_chain([&](const ChainView& view) {
    const StepRecord old = view.select(selector);
    const Step step = old.step;
    const StepContents contents = fetch_contents(repository, view.identity().run, old);
    rewound = {step, old.manifest.sha256, contents.manifest.digests, old.serial == view.head().serial};
    if (rewound.was_head) return;
    const Layout& layout = *contents.layout;
    const ItemSet kept = kept_items(layout, old);
    if (std::find(kept.begin(), kept.end(), false) - kept.begin() < std::ssize(layout.tensors())) {
      fail(ErrorClass::pruned, {Advice::publish_alone_with_rewind}, "step {} has lost {} to pruning",
           number_of(step), describe_dropped_files(layout, old));
    }
    Attempt attempt(repository, view.chain().generation, runtime);
    const UploadedStep restated = restate_step(old, contents, {}, {}, attempt, runtime);
    const PlacedStep placed = commit_step(
        chain_writer, view, attempt, {restated, Placement::rewind, &old, &old, old.dropped_files}, runtime);
    rewound.manifest = placed.record.manifest.sha256;
    for (const StepRecord& other : placed.abandoned) rewound.abandoned.push_back(other.step);
    if (!old.dropped_files.empty()) {
      notify(runtime, NoticeKind::left_out,
             fmt::format("step {} is the head without {}, which pruning took", number_of(step),
                         describe_dropped_files(layout, old)));
    }
  });
  return rewound;
}

}  // namespace pulsepack

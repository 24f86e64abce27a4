#include "pipeline/step_part.h"

namespace pulsepack {
namespace {

StepPart make_part(const StepContents& step, std::uint32_t file, std::span<const std::size_t> tensors,
                   bool is_whole_file) {
  const Layout& layout = *step.layout;
  std::vector<TensorEntry> entries;
  for (const std::size_t tensor : tensors) {
    entries.push_back(layout.tensors()[tensor]);
    entries.back().file = 0;
    if (!is_whole_file) entries.back().offset = 0;
  }
  StepPart part{file, {step.ref, {.step = step.manifest.step, .digest_scheme = step.scheme()}}};
  part.contents.layout =
      std::make_shared<const Layout>(std::vector{layout.files()[file]}, std::move(entries));
  part.placement.block_count = layout.block_count();
  for (const Item& item : part.contents.layout->items()) {
    const bool is_tensor = part.items.size() < tensors.size();
    const std::size_t in_step = is_tensor ? tensors[part.items.size()] : layout.item_of_file(file);
    part.contents.items.push_back(step.items[in_step]);
    part.items.push_back(is_tensor || is_whole_file);
    if (part.items.back())
      append_span(part.placement.spans,
                  {item.first_block, item.block_count, layout.items()[in_step].first_block});
  }
  return part;
}

}  // namespace

StepPart part_for_file(const StepContents& step, std::uint32_t file, std::span<const std::size_t> tensors) {
  return make_part(step, file, tensors, true);
}

StepPart part_for_tensor(const StepContents& step, std::size_t tensor) {
  return make_part(step, step.layout->tensors()[tensor].file, {&tensor, 1}, false);
}

}  // namespace pulsepack

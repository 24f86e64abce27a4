#include "device/device_block.h"

#include "kernels/elements.h"

namespace pulsepack {

bool EditRoom::hold(std::uint64_t size) { return (held_ += size) <= memory_.size(); }

MutableByteView EditRoom::start_task(ConstIndexList ranks, EditTask& task) {
  const std::uint64_t ranks_size = in_whole_vectors(ranks.size_bytes());
  const std::uint64_t size = ranks_size + in_whole_vectors(ranks.size() * task.window.width);
  const std::uint64_t offset = used_.fetch_add(size);
  if (offset + size > memory_.size()) return {};
  std::memcpy(&memory_[offset], ranks.data(), ranks.size_bytes());
  task.ranks = address_ + offset;
  task.values = task.ranks + ranks_size;
  std::ranges::fill(std::span(task.starts).subspan(1), static_cast<std::uint32_t>(ranks.size()));
  return memory_.subspan(offset + ranks_size, size - ranks_size);
}

std::optional<EditTask> EditRoom::add(BlockChange change) {
  EditTask task{.window = {static_cast<unsigned>(change.values.size() / change.positions.size())}};
  const MutableByteView values = start_task(change.positions, task);
  if (values.empty()) return std::nullopt;
  std::ranges::copy(change.values, values.begin());
  return task;
}

std::optional<EditTask> EditRoom::add(const Residual& residual) {
  EditTask task{.window = residual.window, .are_steps = true};
  if (residual.all_ranks.empty()) return task;
  const MutableByteView values = start_task(residual.all_ranks, task);
  if (values.empty()) return std::nullopt;
  for (unsigned c = 0; c < kMaxClasses; ++c) {
    task.starts[c + 1] = task.starts[c] + static_cast<std::uint32_t>(residual.ranks[c].size());
    task.shifts[c] = static_cast<std::uint8_t>(residual.shifts[c]);
  }
  with_element_type(task.window.width,
                    [values, steps = std::span(residual.steps, residual.all_ranks.size())]<typename T>(T) {
                      for (std::size_t i = 0; i < steps.size(); ++i)
                        set_element(values, i, static_cast<T>(steps[i]));
                    });
  return task;
}

}  // namespace pulsepack

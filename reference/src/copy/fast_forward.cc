#include "copy/fast_forward.h"

#include "base/fail.h"
#include "chain/succession.h"

namespace pulsepack {
namespace {

[[noreturn]] void refuse_copy(ErrorClass kind, const ChainView& old, const ChainView& current,
                              std::string_view reason) {
  fail(kind, "{} is not an earlier state of {}: {}; copy to a new location", old.repository().location(),
       current.repository().location(), reason);
}

}  // namespace

void check_continues(const ChainView& old, const ChainView& current) {
  try {
    if (compare_chains(remember(old), current) != Succession::older) return;
    // Throws if the two have forked, in which case swapping them would not help either.
    if (old.chain().epoch == current.chain().epoch) compare_chains(remember(current), old);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::rollback && error.error_class() != ErrorClass::untrusted) throw;
    refuse_copy(error.error_class(), old, current,
                old.identity().run != current.identity().run   ? "it holds another run"
                : error.error_class() == ErrorClass::untrusted ? "its key did not hand over to the source's"
                                                               : "each has commits that the other lacks");
  }
  if (old.chain().epoch != current.chain().epoch)
    refuse_copy(ErrorClass::rollback, old, current, "its chain was recovered since the two were the same");
  fail(ErrorClass::rollback,
       "{} is at generation {}, and {} only at {}; a copy never goes back, so check the order of the two",
       old.repository().location(), old.chain().generation, current.repository().location(),
       current.chain().generation);
}

void check_recovery_saw_all(const ChainView& old, const ChainView& current,
                            std::span<const StepRecord> beyond, bool deletes) {
  const Chain& chain = current.chain();
  if (old.chain().epoch == chain.epoch) return;
  // Recovery sets the floor to its own generation, and a sweep can only raise it.
  const std::uint64_t recovered_at = generation_of_recovery(chain).value_or(chain.sweep_floor);
  const auto refuse = [&](const std::string& what) {
    refuse_copy(ErrorClass::rollback, old, current,
                fmt::format("it has {}, which the source's recovered chain lacks", what));
  };
  for (const StepRecord& record : beyond) {
    const bool is_pruned =
        chain.pruned && chain.pruned->lowest <= record.step && record.step <= chain.pruned->highest;
    // An older step that damage took from the source stays in a kept chain.
    const bool is_accounted_for = is_pruned || (!deletes && record.step < current.head().step);
    if (!is_accounted_for || generation_of_key(record.manifest.key).value_or(0) + 1 >= recovered_at)
      refuse(fmt::format("step {}", number_of(record.step)));
  }
  if (old.chain().generation < recovered_at) return;
  for (const auto& [name, serial] : old.chain().tags) {
    if (!chain.tags.contains(name) && name != kHoldTag) refuse("the tag " + name);
  }
}

}  // namespace pulsepack

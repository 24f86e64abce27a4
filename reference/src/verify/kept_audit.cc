#include "verify/kept_audit.h"

#include <algorithm>

#include "chain/kept_chains.h"

namespace pulsepack {

Verified report_with_kept_chains(Audit& audit, const std::optional<PublicKey>& trust) {
  Verified all = audit.report();
  const ChainView current = audit.view();
  std::map<std::string, Fault> faults;
  for (const Fault& fault : all.damage.faults) faults.emplace(fault.object, fault);
  // Each step as the chain that a restore would use has it.
  std::map<Digest, StepRecord> fullest;
  for (const AuditedStep& step : audit.graph().steps)
    fullest.emplace(step.record.manifest.sha256, step.record);

  const auto examine = [&](const std::string& key, const ChainView& kept) {
    audit.examine(kept);
    const Verified found = audit.report();
    // `copy --delete` removes the chain before its objects.
    if (!found.damage.empty() && !current.repository().size_of(key)) return false;
    all.objects = found.objects;
    all.size = found.size;
    for (const Fault& fault : found.damage.faults) faults.emplace(fault.object, fault);
    std::ranges::copy(found.damage.lost_ranges, std::back_inserter(all.damage.lost_ranges));
    for (const AuditedStep& step : audit.graph().steps) {
      const StepRecord& record = step.record;
      const auto [known, is_new] = fullest.emplace(record.manifest.sha256, record);
      if (!is_new && !has_more_files(record, known->second)) continue;
      known->second = record;
      std::vector<LostStep>& lost = all.damage.lost_steps;
      if (audit.is_lost(step) && std::ranges::count(lost, known->first, &LostStep::manifest) == 0)
        lost.push_back({record.step, known->first, record.abandoned});
    }
    return false;
  };
  search_kept_chains(current, trust, examine, [&](const Error& error) {
    faults.emplace(error.object(), Fault{error.object(), error.error_class(), error.what()});
  });
  all.steps = std::max<std::uint64_t>(all.steps, fullest.size());
  all.damage.faults.clear();
  for (auto& [key, fault] : faults) all.damage.faults.push_back(std::move(fault));
  return all;
}

}  // namespace pulsepack

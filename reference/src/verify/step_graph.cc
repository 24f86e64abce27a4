#include "verify/step_graph.h"

#include <algorithm>

namespace pulsepack {

const AuditedStep* StepGraph::find(Serial serial) const {
  const auto found = std::ranges::partition_point(
      steps, [&](const AuditedStep& step) { return step.record.serial < serial; });
  return found != steps.end() && found->record.serial == serial ? &*found : nullptr;
}

Hop StepGraph::hop(const AuditedStep& step, const EdgeRecord& edge) const {
  Hop hop{edge.root, step.record.manifest.sha256, std::nullopt, edge.total_size};
  if (const AuditedStep* base = find(edge.base)) hop.base = base->record.manifest.sha256;
  return hop;
}

void StepGraph::settle(Serial serial) {
  for (; settled_ < steps.size() && steps[settled_].record.serial <= serial; ++settled_) {
    AuditedStep& step = steps[settled_];
    for (std::size_t i = 0; i < step.edges.size(); ++i) {
      const EdgeRecord& edge = step.record.edges[i];
      const AuditedStep* base = find(edge.base);
      if (edge.is_anchor() || (base != nullptr && base->is_connected)) step.is_connected = true;
      if (step.edges[i] < EdgeHealth::intact || !has_path(edge.base)) continue;
      const std::uint64_t cost = edge.fetch_size() + (base != nullptr ? base->cost : 0);
      if (step.incoming_edge && step.cost <= cost) continue;
      step.incoming_edge = i;
      step.cost = cost;
    }
  }
}

bool StepGraph::has_path(Serial serial) const {
  const AuditedStep* step = find(serial);
  return serial == kNoBase || (step != nullptr && step->incoming_edge);
}

std::vector<Hop> StepGraph::path_to(Serial serial) const {
  std::vector<Hop> path;
  for (const AuditedStep* step = find(serial); step != nullptr;) {
    const EdgeRecord& edge = step->record.edges[step->incoming_edge.value()];
    path.push_back(hop(*step, edge));
    step = find(edge.base);
  }
  std::ranges::reverse(path);
  return path;
}

}  // namespace pulsepack

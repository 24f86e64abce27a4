// The deep check: reads every pack once, decodes every edge once, and compares each result with its manifest.
#pragma once

#include "maintain/fault_log.h"
#include "maintain/step_graph.h"

namespace pulsepack {

// Works on the edges that are `intact`, and settles their health.
void prove_edges(const ChainView& view, StepGraph& graph, FaultLog& faults, const Runtime& runtime);

}  // namespace pulsepack

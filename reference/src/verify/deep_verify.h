// The deep check: reads every pack once, decodes every edge once, and compares each result with its manifest.
#pragma once

#include "verify/fault_log.h"
#include "verify/step_graph.h"

namespace pulsepack {

// Decodes the edges that are `intact`, and sets their final health.
void deep_verify(const ChainView& view, StepGraph& graph, FaultLog& faults, const Runtime& runtime);

}  // namespace pulsepack

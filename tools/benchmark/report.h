// Prints the results, as Markdown tables or as JSON.
#pragma once

#include "measure.h"
#include "replay_times.h"

namespace pulsepack::bench {

void print_tables(const Settings& settings, const Results& results);
void print_json(const Settings& settings, const Results& results);

void print_tables(const Settings& settings, const ReplayTimes& times);
void print_json(const Settings& settings, const ReplayTimes& times);

}  // namespace pulsepack::bench

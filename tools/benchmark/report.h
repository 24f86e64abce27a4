// Prints the results, as Markdown tables or as JSON.
#pragma once

#include "measure.h"

namespace pulsepack::bench {

void print_tables(const Settings& settings, const Results& results);
void print_json(const Settings& settings, const Results& results);

}  // namespace pulsepack::bench

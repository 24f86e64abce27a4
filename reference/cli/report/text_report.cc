#include "report/report.h"
#include "report/tables.h"
#include "report/wording.h"

namespace pulsepack::cli {

std::string stats_text(const Stats& stats) {
  std::string text;
  for (const auto make : {summary_table, usage_table, step_table, window_table, tensor_table, magnitude_table,
                          absorption_table, encoding_table, anchor_table}) {
    auto [title, header, rows] = make(stats);
    if (rows.empty()) continue;
    if (!header.empty()) rows.insert(rows.begin(), header);
    if (!text.empty()) text += "\n\n";
    text += title + "\n" + format_table(rows, "  ", header.empty() ? Alignment::left : Alignment::right);
  }
  return text;
}

}  // namespace pulsepack::cli

#include <algorithm>

#include "report/report.h"
#include "report/tables.h"
#include "report/wording.h"

namespace pulsepack::cli {
namespace {

std::string table_text(const Table& table) {
  const bool has_header = !table.header.empty();
  std::vector<std::vector<std::string>> rows = table.rows;
  if (has_header) rows.insert(rows.begin(), table.header);
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], text_length(row[i]));
  }
  std::string text = table.title;
  for (const auto& row : rows) {
    text += '\n';
    std::string padding;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string room(widths[i] - text_length(row[i]), ' ');
      const bool to_right = has_header && i > 0;
      text += padding + "  " + (to_right ? room : "") + row[i];
      padding = to_right ? "" : room;
    }
  }
  return text;
}

}  // namespace

std::string stats_text(const Stats& stats) {
  std::string text;
  for (const auto make : {summary_table, usage_table, step_table, window_table, tensor_table, magnitude_table,
                          absorption_table, encoding_table, anchor_table}) {
    if (const Table table = make(stats); !table.rows.empty())
      text += (text.empty() ? "" : "\n\n") + table_text(table);
  }
  return text;
}

}  // namespace pulsepack::cli

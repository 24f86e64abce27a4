#include <fmt/core.h>

#include "report/figures.h"
#include "report/report.h"
#include "report/tables.h"
#include "report/wording.h"

namespace pulsepack::cli {
namespace {

// The policy is a second guard behind escaping: the page can neither run nor load anything.
constexpr std::string_view kPageHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body{font:14px/1.45 system-ui,sans-serif;color:#1c1c1c;background:#fff;max-width:1084px;margin:24px auto;padding:0 16px}
h1{font-size:22px}h2{font-size:17px;margin:28px 0 10px;padding-top:12px;border-top:1px solid #ddd}
h3{font-size:14px;margin:0 0 6px}
section{display:flex;flex-wrap:wrap;gap:16px 24px;align-items:flex-start}
section>div{max-width:100%;overflow-x:auto}
figure{margin:0;max-width:100%}svg{display:block;width:100%}
figcaption{display:flex;flex-wrap:wrap;gap:0 14px;justify-content:center;font-size:12px}
i{display:inline-block;width:11px;height:11px;margin-right:5px;vertical-align:-1px}
i.dashed{width:0;border-left:2px dashed}
text{font-size:11px;fill:#444}.axis{font-size:12px;fill:#1c1c1c;text-anchor:middle}
.grid{stroke:#e8e8e8}.frame{stroke:#888;fill:none}
.line{fill:none;stroke-width:1.6;stroke-linejoin:round}.dots{stroke-width:5;stroke-linecap:round}
.marker{stroke-width:1.4;stroke-dasharray:5 3}
table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}
td,th{padding:2px 0 2px 16px;text-align:right;border-bottom:1px solid #eee}th{color:#555;font-weight:500}
td:first-child,th:first-child{padding-left:0;text-align:left;overflow-wrap:anywhere}
.list td{text-align:left;overflow-wrap:anywhere}.list td:first-child{color:#555;min-width:9em}
.warning{background:#fff4e0;border-left:4px solid #d55e00;padding:8px 12px;overflow-wrap:anywhere}
details{width:100%}summary{cursor:pointer;color:#0072b2}
</style>
)";

std::string row_html(const std::vector<std::string>& cells, std::string_view tag) {
  std::string html = "<tr>";
  for (const std::string& cell : cells) html += fmt::format("<{0}>{1}</{0}>", tag, html_escape(cell));
  return html + "</tr>\n";
}

std::string table_html(const Table& table) {
  if (table.rows.empty()) return {};
  std::string rows = table.header.empty() ? "" : row_html(table.header, "th");
  for (const auto& row : table.rows) rows += row_html(row, "td");
  return fmt::format("<div><h3>{}</h3><table{}>\n{}</table></div>\n", html_escape(table.title),
                     table.header.empty() ? R"( class="list")" : "", rows);
}

// Hides a long table behind the plot that shows the same.
std::string folded_table_html(const Table& table) {
  if (table.rows.size() < 2) return table_html(table);
  return fmt::format("<details><summary>The numbers</summary>{}</details>\n", table_html(table));
}

std::string section_html(std::string_view title, const std::string& content) {
  return content.empty() ? "" : fmt::format("<h2>{}</h2>\n<section>\n{}</section>\n", title, content);
}

}  // namespace

std::string stats_html(const Stats& stats) {
  std::string page(kPageHead);
  page += fmt::format("<title>pulsepack stats: {}</title></head><body>\n<h1>pulsepack stats</h1>\n",
                      html_escape(name_text(stats.source, 80)));
  for (const StatsWarning& warning : stats.warnings)
    page += fmt::format("<p class=\"warning\">Warning: {}.</p>\n", html_escape(warning_text(warning)));
  page += "<section>" + table_html(summary_table(stats)) + table_html(metadata_table(stats)) + "</section>\n";
  page += section_html("Storage", table_html(usage_table(stats)));
  page += section_html("Steps", step_figures(stats) + folded_table_html(step_table(stats)));
  page += section_html("Longer spans", window_figure(stats) + table_html(window_table(stats)));
  page += section_html("Layers and tensors",
                       heat_map_figure(stats) + tensor_figure(stats) + table_html(tensor_table(stats)));
  page += section_html("Magnitudes", magnitude_figures(stats) + table_html(absorption_table(stats)) +
                                         folded_table_html(magnitude_table(stats)));
  page += section_html("Sync (estimates)", sync_figures(stats) + table_html(encoding_table(stats)));
  page +=
      section_html("Anchor intervals (estimates)", anchor_figures(stats) + table_html(anchor_table(stats)));
  page += section_html("Chain", chain_figure(stats));
  return page + "</body></html>\n";
}

}  // namespace pulsepack::cli

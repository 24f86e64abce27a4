// Figures and names as a person reads them. An empty figure is a dash.
#pragma once

#include "pulsepack/stats.h"

namespace pulsepack::cli {

std::string percent_text(std::optional<double> share);
std::string bits_text(std::optional<double> bits);
std::string size_text(double bytes);
std::string seconds_text(double seconds);
std::string bandwidth_text(double bits_per_second);
// "7", or "7-12"
std::string steps_text(Step first, Step last);
// The flags of `publish` that choose it. Empty for sending the checkpoint whole.
std::string flags_text(const EncodingEstimate& encoding);
// The library's finding, and the commands that help.
std::string warning_text(const StatsWarning& warning);

// escape(), with its middle cut out if it has more than `longest` characters.
std::string name_text(std::string_view name, std::size_t longest);
// In code points.
std::size_t text_length(std::string_view text);

enum class Alignment { left, right };
// Pads each column to its widest cell. The first column is always aligned left. No line ends in a space.
std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent = "",
                         Alignment alignment = Alignment::left);

// For an element's content, or an attribute's value in quotes.
std::string html_escape(std::string_view text);

}  // namespace pulsepack::cli

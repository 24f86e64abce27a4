#include "report/wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace pulsepack::cli {
namespace {

bool starts_code_point(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

std::size_t offset_of_code_point(std::string_view text, std::size_t index) {
  std::size_t offset = 0;
  while (offset < text.size() && !(starts_code_point(text[offset]) && index-- == 0)) ++offset;
  return offset;
}

}  // namespace

std::string percent_text(std::optional<double> share) {
  if (!share) return "-";
  const double percent = 100 * *share;
  return percent > 0 && percent < 0.1 ? fmt::format("{:.2g}%", percent) : fmt::format("{:.2f}%", percent);
}

std::string bits_text(std::optional<double> bits) { return bits ? fmt::format("{:.2f}", *bits) : "-"; }

std::string size_text(double bytes) { return format_size(std::llround(bytes)); }

std::string seconds_text(double seconds) {
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", 1000 * seconds);
  return seconds < 100 ? fmt::format("{:.3g} s", seconds) : fmt::format("{:.0f} s", seconds);
}

std::string bandwidth_text(double bits_per_second) {
  if (bits_per_second >= 1e9) return fmt::format("{:g} Gbit/s", bits_per_second / 1e9);
  if (bits_per_second >= 1e6) return fmt::format("{:g} Mbit/s", bits_per_second / 1e6);
  return fmt::format("{:g} kbit/s", bits_per_second / 1e3);
}

std::string steps_text(Step first, Step last) {
  if (first == last) return std::to_string(number_of(first));
  return fmt::format("{}-{}", number_of(first), number_of(last));
}

std::string flags_text(const EncodingEstimate& encoding) {
  if (!encoding.options) return {};
  const EncodingOptions& options = *encoding.options;
  if (options.encoding == Encoding::automatic) return "--encoding auto";
  if (options.encoding == Encoding::fast) return "--encoding fast";
  return fmt::format("--encoding {} --compress {}",
                     options.encoding == Encoding::dense ? "dense" : "overwrite",
                     std::array{"zstd", "lz4", "none"}.at(static_cast<std::size_t>(options.compressor)));
}

std::string warning_text(const StatsWarning& warning) {
  if (warning.cause == "optimizer_state")
    return warning.message +
           "; leave it out with `publish --exclude`, or keep it for fewer steps with `prune`";
  if (warning.cause == "opaque_files")
    return warning.message +
           "; save weights as BF16 safetensors, and leave out what readers do not need with `publish "
           "--exclude`";
  return warning.message;
}

std::size_t text_length(std::string_view text) { return std::ranges::count_if(text, starts_code_point); }

std::string name_text(std::string_view name, std::size_t longest) {
  std::string text = escape(name);
  const std::size_t length = text_length(text);
  if (length <= longest) return text;
  const std::size_t kept = (longest - 3) / 2;
  return text.substr(0, offset_of_code_point(text, kept)) + "..." +
         text.substr(offset_of_code_point(text, length - kept));
}

std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent,
                         Alignment alignment) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], text_length(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    if (!text.empty()) text += '\n';
    text += indent;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string room(widths[i] - text_length(row[i]), ' ');
      text += (alignment == Alignment::right && i > 0 ? room + row[i] : row[i] + room) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
  }
  return text;
}

std::string html_escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped;
}

}  // namespace pulsepack::cli

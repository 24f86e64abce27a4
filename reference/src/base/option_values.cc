#include "base/option_values.h"

#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack {
namespace {

// Takes a number, and the spaces after it, off the front of `text`.
std::optional<double> take_real(std::string_view& text) {
  double value = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  if (parsed.ec != std::errc() || !std::isfinite(value) || value < 0) return std::nullopt;
  text.remove_prefix(parsed.ptr - text.data());
  while (text.starts_with(' ')) text.remove_prefix(1);
  return value;
}

std::optional<double> bits_in(std::string_view unit) {
  double scale = 1;
  const std::size_t power = unit.empty() ? std::string_view::npos
                                         : std::string_view("kmgt").find(static_cast<char>(unit[0] | 0x20));
  if (power != std::string_view::npos) {
    const bool binary = unit.substr(1).starts_with('i');
    scale = std::pow(binary ? 1024.0 : 1000.0, static_cast<double>(power + 1));
    unit.remove_prefix(binary ? 2 : 1);
  }
  if (unit.ends_with("/s") || unit.ends_with("ps")) unit.remove_suffix(2);
  if (unit == "b" || unit == "bit" || unit == "bits" || unit == "Bit") return scale;
  if (unit == "B") return 8 * scale;
  return std::nullopt;
}

}  // namespace

std::uint64_t parse_number(std::string_view text, std::uint64_t lowest, std::uint64_t highest) {
  const std::optional<std::uint64_t> value = parse_decimal(text);
  if (!value || *value < lowest || *value > highest) {
    fail(ErrorClass::usage, "{} is not a whole number from {} to {}", quote(text), lowest, highest);
  }
  return *value;
}

double parse_real(std::string_view text) {
  std::string_view rest = text;
  const std::optional<double> value = take_real(rest);
  if (!value || !rest.empty()) fail(ErrorClass::usage, "{} is not a number such as 0.9 or 3e-6", quote(text));
  return *value;
}

double parse_bandwidth(std::string_view text) {
  std::string_view unit = text;
  const double count = take_real(unit).value_or(0);
  const double rate = count * bits_in(unit).value_or(0);
  if (rate < 8 || rate > 1e18)
    fail(ErrorClass::usage, "{} is not a rate with a unit, such as 400Mbit or 50MB", quote(text));
  return rate;
}

std::chrono::milliseconds parse_duration(std::string_view text) {
  const std::map<std::string_view, double> units = {{"", 1e3},  {"ms", 1},    {"s", 1e3},
                                                    {"m", 6e4}, {"min", 6e4}, {"h", 3.6e6}};
  std::string_view unit = text;
  const std::optional<double> value = take_real(unit);
  if (!value || !units.contains(unit) || *value * units.at(unit) > 1e12) {
    fail(ErrorClass::usage, "{} is not a time such as 500ms, 30s or 5m", quote(text));
  }
  return std::chrono::milliseconds(std::llround(*value * units.at(unit)));
}

}  // namespace pulsepack

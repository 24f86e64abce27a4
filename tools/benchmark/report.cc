#include "report.h"

#include <fmt/core.h>

#include "kernels/kernel_set.h"

namespace pulsepack::bench {
namespace {

template <typename A, typename B>
double ratio(A numerator, B denominator) {
  return denominator > 0 ? static_cast<double>(numerator) / static_cast<double>(denominator) : 0;
}

double gigabytes_per_second(std::uint64_t bytes, double seconds) { return ratio(bytes, seconds) / 1e9; }

// With its ratio to that of the first row.
std::string speed_cell(std::uint64_t bytes, double seconds, double first_seconds) {
  if (seconds == 0) return "";
  return fmt::format("{:.2f} ({:.2f}x)", gigabytes_per_second(bytes, seconds), ratio(first_seconds, seconds));
}

// The size column is `size_factor` times the payload bytes.
void print_rows(const std::vector<Row>& rows, std::uint64_t bytes, std::string_view size_title,
                double size_factor) {
  constexpr std::string_view kLine = "| {:<42} | {:>15} | {:>13} | {:>13} | {:>16} | {:>16} |\n";
  fmt::print("\n");
  fmt::print(kLine, "Method", size_title, "Encode", "Apply", "Apply, no digest", "Apply, rechecked");
  fmt::print("|{:-<44}|{:->17}|{:->15}|{:->15}|{:->18}|{:->18}|\n", "", ":", ":", ":", ":", ":");
  for (const Row& row : rows) {
    const auto apply = [&](std::size_t k) {
      return speed_cell(bytes, row.apply_seconds[k], rows.front().apply_seconds[0]);
    };
    fmt::print(kLine, row.name, fmt::format("{:.2f}", size_factor * static_cast<double>(row.payload_bytes)),
               speed_cell(bytes, row.encode_seconds, rows.front().encode_seconds), apply(0), apply(1),
               apply(2));
  }
}

// Adds the time on a link to the times measured, for each encoding that --bandwidth chooses among.
void print_links(const Results& results) {
  constexpr std::array kRates{10e6, 400e6, 100e9};
  fmt::print(
      "\nSeconds to encode, send and apply 1 GB of checkpoint. * marks the choice of --bandwidth.\n\n");
  fmt::print("| {:<42} | 10 Mbit/s | 400 Mbit/s | 100 Gbit/s |\n|{:-<44}|--:|--:|--:|\n", "Encoding", "");
  for (const Row& row : results.deltas) {
    if (!row.encoding) continue;
    fmt::print("| {:<42} |", row.name);
    for (const double rate : kRates) {
      const double seconds = row.encode_seconds + ratio(8 * row.payload_bytes, rate) + row.apply_seconds[0];
      const EncodingOptions choice = encoding_for_bandwidth(rate);
      const bool is_chosen =
          choice.encoding == row.encoding->encoding && choice.compressor == row.encoding->compressor;
      fmt::print(" {:>8.3f}{} |", ratio(1e9 * seconds, results.step_bytes), is_chosen ? '*' : ' ');
    }
    fmt::print("\n");
  }
}

// No name holds a character that JSON would escape.
std::string json_rows(const std::vector<Row>& rows) {
  constexpr std::array kApplyFields{"apply_seconds", "apply_no_digest_seconds", "apply_rechecked_seconds"};
  std::string text;
  for (const Row& row : rows) {
    text += fmt::format(R"({}{{"method": "{}", "payload_bytes": {}, "encode_seconds": {})",
                        text.empty() ? "" : ", ", row.name, row.payload_bytes, row.encode_seconds);
    for (std::size_t k = 0; k < kApplyFields.size(); ++k) {
      if (row.apply_seconds[k] != 0)
        text += fmt::format(R"(, "{}": {})", kApplyFields[k], row.apply_seconds[k]);
    }
    text += "}";
  }
  return text;
}

void print_settings(const Settings& settings) {
  fmt::print("Instruction set {}, threads {}, best of {}. Every result was compared with its input.\n",
             kernels().name, settings.threads, settings.repeats);
}

void open_json(const Settings& settings) {
  fmt::print(R"({{"instruction_set": "{}", "threads": {}, "repeats": {}, "tiles": {}, "cast": "{}", )",
             kernels().name, settings.threads, settings.repeats, settings.tiles, settings.cast);
}

}  // namespace

void print_tables(const Settings& settings, const Results& results) {
  print_settings(settings);
  fmt::print("\nDeltas: {}, in which {} elements changed ({:.2f}%). Speeds are in GB/s.\n", results.steps,
             results.changed_elements, 100 * ratio(results.changed_elements, results.elements));
  print_rows(results.deltas, results.step_bytes, "Bits per change", ratio(8, results.changed_elements));
  print_links(results);
  fmt::print("\nAnchor: the last checkpoint, of {} bytes.\n", results.anchor_bytes);
  print_rows(results.anchors, results.anchor_bytes, "% of checkpoint", ratio(100, results.anchor_bytes));
  fmt::print("\nSHA-256 on one thread: OpenSSL {:.2f} GB/s, pulsepack's leaves {:.2f} GB/s.\n",
             gigabytes_per_second(results.anchor_bytes, results.openssl_seconds),
             gigabytes_per_second(results.anchor_bytes, results.leaf_hash_seconds));
}

void print_json(const Settings& settings, const Results& results) {
  open_json(settings);
  fmt::print(R"("steps": {}, "step_bytes": {}, "elements": {}, "changed_elements": {}, "deltas": [{}], )",
             results.steps, results.step_bytes, results.elements, results.changed_elements,
             json_rows(results.deltas));
  fmt::print(R"("anchor_bytes": {}, "anchors": [{}], "openssl_seconds": {}, "leaf_hash_seconds": {}}})"
             "\n",
             results.anchor_bytes, json_rows(results.anchors), results.openssl_seconds,
             results.leaf_hash_seconds);
}

void print_tables(const Settings& settings, const ReplayTimes& times) {
  print_settings(settings);
  fmt::print("\nDeltas: {}, of a checkpoint of {} bytes.\n\n", times.deltas, times.checkpoint_bytes);
  fmt::print("| Checks | One by one | At once | Ratio |\n|---|--:|--:|--:|\n");
  const auto print_row = [](std::string_view name, const ReplayTime& time) {
    fmt::print("| {} | {:.2f} s | {:.2f} s | {:.2f} |\n", name, time.one_by_one, time.at_once,
               ratio(time.at_once, time.one_by_one));
  };
  print_row("digest", times.with_digest);
  print_row("checksums", times.with_checksums);
}

void print_json(const Settings& settings, const ReplayTimes& times) {
  const auto object = [](const ReplayTime& time) {
    return fmt::format(R"({{"one_by_one_seconds": {}, "at_once_seconds": {}}})", time.one_by_one,
                       time.at_once);
  };
  open_json(settings);
  fmt::print(R"("steps": {}, "checkpoint_bytes": {}, "digest": {}, "checksums": {}}})"
             "\n",
             times.deltas, times.checkpoint_bytes, object(times.with_digest), object(times.with_checksums));
}

}  // namespace pulsepack::bench

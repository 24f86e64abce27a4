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

// The size column is `size_factor` times the payload bytes. Speeds are also given against the first row.
void print_rows(const std::vector<Row>& rows, std::uint64_t bytes, std::string_view size_title,
                double size_factor) {
  fmt::print("\n| {:<42} | {:>13} | {:>15} | {:>14} | {:>14} |\n", "Method", "Payload bytes", size_title,
             "Encode, GB/s", "Apply, GB/s");
  fmt::print("|{:-<44}|{:->15}|{:->17}|{:->16}|{:->16}|\n", "", ":", ":", ":", ":");
  for (const Row& row : rows) {
    fmt::print("| {:<42} | {:>13} | {:>15.2f} | {:>6.2f} ({:.2f}x) | {:>6.2f} ({:.2f}x) |\n", row.name,
               row.payload_bytes, size_factor * static_cast<double>(row.payload_bytes),
               gigabytes_per_second(bytes, row.encode_seconds),
               ratio(rows.front().encode_seconds, row.encode_seconds),
               gigabytes_per_second(bytes, row.apply_seconds),
               ratio(rows.front().apply_seconds, row.apply_seconds));
  }
}

// No name holds a character that JSON would escape.
std::string json_rows(const std::vector<Row>& rows) {
  std::string text;
  for (const Row& row : rows) {
    text += fmt::format(
        R"({}{{"method": "{}", "payload_bytes": {}, "encode_seconds": {}, "apply_seconds": {}}})",
        text.empty() ? "" : ", ", row.name, row.payload_bytes, row.encode_seconds, row.apply_seconds);
  }
  return text;
}

}  // namespace

void print_tables(const Settings& settings, const Results& results) {
  fmt::print("Instruction set {}, threads {}, best of {}. Every result was compared with its input.\n",
             kernels().name, settings.threads, settings.repeats);
  fmt::print("\nDeltas: {}, in which {} elements changed ({:.2f}%).\n", results.steps,
             results.changed_elements, 100 * ratio(results.changed_elements, results.elements));
  print_rows(results.deltas, results.step_bytes, "Bits per change", ratio(8, results.changed_elements));
  fmt::print("\nAnchor: the last checkpoint, of {} bytes.\n", results.anchor_bytes);
  print_rows(results.anchors, results.anchor_bytes, "% of checkpoint", ratio(100, results.anchor_bytes));
  fmt::print("\nSHA-256 on one thread: OpenSSL {:.2f} GB/s, pulsepack's leaves {:.2f} GB/s.\n",
             gigabytes_per_second(results.anchor_bytes, results.openssl_seconds),
             gigabytes_per_second(results.anchor_bytes, results.leaf_hash_seconds));
}

void print_json(const Settings& settings, const Results& results) {
  fmt::print(R"({{"instruction_set": "{}", "threads": {}, "repeats": {}, "cast": "{}", )", kernels().name,
             settings.threads, settings.repeats, settings.cast);
  fmt::print(R"("steps": {}, "step_bytes": {}, "elements": {}, "changed_elements": {}, "deltas": [{}], )",
             results.steps, results.step_bytes, results.elements, results.changed_elements,
             json_rows(results.deltas));
  fmt::print(R"("anchor_bytes": {}, "anchors": [{}], "openssl_seconds": {}, "leaf_hash_seconds": {}}})"
             "\n",
             results.anchor_bytes, json_rows(results.anchors), results.openssl_seconds,
             results.leaf_hash_seconds);
}

}  // namespace pulsepack::bench

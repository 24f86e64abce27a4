// Parsing the values of options, for pulsepack and pulsepack-sync. A bad one throws `usage`.
#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace pulsepack {

// Decimal, even with leading zeros.
std::uint64_t parse_number(std::string_view text, std::uint64_t lowest = 0,
                           std::uint64_t highest = INT64_MAX);

// Finite and not negative: "3e-6".
double parse_real(std::string_view text);

// "400Mbit", "1.5Gbps", "50MB/s", "10MiB". Returns bits per second.
double parse_bandwidth(std::string_view text);

// "500ms", "2s", "5m", "1h", or a number of seconds.
std::chrono::milliseconds parse_duration(std::string_view text);

}  // namespace pulsepack

#include "harness.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "kernels/kernel_set.h"

namespace pulsepack::fuzz {
namespace {

using Entry = void (*)(ByteView);

std::map<std::string_view, Entry>& all_targets() {
  static std::map<std::string_view, Entry> targets;
  return targets;
}

Entry chosen_target() {
  const char* name = std::getenv("PULSEPACK_FUZZ_TARGET");
  const auto target = all_targets().find(name != nullptr ? name : "");
  if (target != all_targets().end()) return target->second;
  fmt::print(stderr, "Set PULSEPACK_FUZZ_TARGET to one of:\n");
  for (const auto& known : all_targets()) fmt::print(stderr, "  {}\n", known.first);
  std::_Exit(2);
}

// Shows how far inputs get: a target whose inputs are all `corrupt` tests little but a hash.
struct Outcomes {
  ~Outcomes() {
    std::string line;
    for (const auto& [name, count] : counts) line += fmt::format(" {}={}", name, count);
    fmt::print(stderr, "outcomes:{}\n", line);
  }
  std::map<std::string_view, std::uint64_t> counts;
};

void run_input(ByteView input) {
  static const Entry run = chosen_target();
  static Outcomes outcomes;
  const std::optional<ErrorClass> refusal = refusal_of([&] { run(input); });
  ++outcomes.counts[refusal ? name_of(*refusal) : "ok"];
}

}  // namespace

Target::Target(std::string_view name, void (*run)(ByteView)) { all_targets()[name] = run; }

void require(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "ERROR: this does not hold: {}\n", what);
  std::abort();
}

std::optional<ErrorClass> refusal_of(const std::function<void()>& action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const auto is_control = [](unsigned char c) { return c < 0x20 || c == 0x7F; };
    if (message.empty() || !is_utf8(message) || std::ranges::any_of(message, is_control))
      require(false, "a message is one printable line: " + escape(message));
    return error.error_class();
  }
}

void require_success(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    require(false, fmt::format("valid input is accepted: {}", error.what()));
  }
}

Bytes same_on_all_kernels(const std::function<Bytes()>& compute) {
  std::optional<std::pair<std::optional<ErrorClass>, Bytes>> first;
  for (const KernelSet& set : available_kernels()) {
    force_kernels(set.name);
    Bytes bytes;
    const std::optional<ErrorClass> refusal = refusal_of([&] { bytes = compute(); });
    if (!first) first.emplace(refusal, bytes);
    require(refusal == first->first && bytes == first->second, "all sets of kernels agree");
  }
  force_kernels(available_kernels().front().name);
  if (first->first) fail(*first->first, "all sets of kernels refuse it");
  return std::move(first->second);
}

const Runtime& single_thread() {
  static const Runtime runtime{.threads = 1};
  return runtime;
}

std::vector<NamedBytes> unbundle(ByteView input) {
  constexpr std::string_view kSeparator = "\n--8<--\n";
  std::vector<NamedBytes> files;
  for (std::string_view rest = text_of(input); !rest.empty();) {
    std::string_view part = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(rest.size(), part.size() + kSeparator.size()));
    const std::string_view name = part.substr(0, part.find('\0'));
    part.remove_prefix(std::min(part.size(), name.size() + 1));
    files.push_back({std::string(name), {part.begin(), part.end()}});
  }
  return files;
}

}  // namespace pulsepack::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  pulsepack::fuzz::run_input({data, size});
  return 0;
}

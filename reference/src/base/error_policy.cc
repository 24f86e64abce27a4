#include "base/error_policy.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/runtime.h"

namespace pulsepack {
namespace {

constexpr auto kReload = static_cast<unsigned>(Recovery::reload);
constexpr auto kOther = static_cast<unsigned>(Recovery::other_source);
constexpr auto kRewrite = static_cast<unsigned>(Recovery::rewrite);
constexpr auto kLater = static_cast<unsigned>(Recovery::retry_later);

struct PolicyRow {
  ErrorClass error_class;
  std::array<unsigned, 5> by_origin;
};

// S3 answers `denied` for a missing key and for one in cold storage. `io` in a store is a bad sector.
// clang-format off
constexpr auto kPolicy = std::to_array<PolicyRow>({
    //                            store                                 peer    local   scratch other
    {ErrorClass::io,             {kOther | kRewrite | kLater,           0,      kOther, kOther, kLater}},
    {ErrorClass::corrupt,        {kOther | kRewrite | kLater,           kOther, kOther, 0,      kLater}},
    {ErrorClass::missing,        {kReload | kOther | kRewrite | kLater, kOther, kOther, 0,      kLater}},
    {ErrorClass::denied,         {kReload | kOther | kRewrite | kLater, 0,      0,      0,      kLater}},
    {ErrorClass::malformed,      {kOther | kLater,                      kOther, kOther, 0,      kLater}},
    {ErrorClass::limit,          {kOther | kLater,                      kOther, kOther, 0,      kLater}},
    {ErrorClass::mismatch,       {kOther | kLater,                      kOther, kOther, 0,      kLater}},
    {ErrorClass::unsupported,    {kOther,                               kOther, 0,      0,      0}},
    {ErrorClass::untrusted,      {0,                                    kOther, 0,      0,      0}},
    {ErrorClass::rollback,       {0,                                    kOther, 0,      0,      0}},
    {ErrorClass::wrong_base,     {kLater,                               kOther, kOther, 0,      kLater}},
    {ErrorClass::conflict,       {kReload | kLater,                     0,      0,      0,      kReload | kLater}},
    {ErrorClass::not_found,      {kLater,                               0,      kOther, 0,      kLater}},
    {ErrorClass::bad_checkpoint, {kLater,                               0,      kOther, 0,      kLater}},
    {ErrorClass::busy,           {kLater,                               0,      kOther, 0,      kLater}},
    {ErrorClass::torn,           {kLater,                               0,      kOther, 0,      kLater}},
    {ErrorClass::pruned,         {kLater,                               0,      0,      0,      kLater}},
    {ErrorClass::unavailable,    {kLater,                               0,      0,      0,      kLater}},
});
// clang-format on

bool policy_has(Recovery recovery, const Error& error, ErrorOrigin origin) {
  const auto* row = std::ranges::find(kPolicy, error.error_class(), &PolicyRow::error_class);
  return row != kPolicy.end() &&
         (row->by_origin.at(static_cast<std::size_t>(origin)) & static_cast<unsigned>(recovery)) != 0;
}

}  // namespace

bool allows(Recovery recovery, const Error& error) {
  return policy_has(recovery, error, error.object().empty() ? ErrorOrigin::other : ErrorOrigin::store);
}

bool can_replace(ErrorOrigin source, const Error& error) {
  // A parser does not know which object it reads, but a store that fails always names it.
  const bool is_local = source == ErrorOrigin::local_base || source == ErrorOrigin::scratch;
  if (error.object().empty() ? !is_local && error.error_class() == ErrorClass::io : is_local) return false;
  return policy_has(Recovery::other_source, error, source);
}

void fall_back(ErrorOrigin source, const Error& error, const Runtime& runtime, std::string_view cost) {
  if (!can_replace(source, error)) throw;
  notify(runtime, fmt::format("{}; {}", error.what(), cost));
}

bool is_readable(const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    const bool failed_a_hash = error.error_class() == ErrorClass::corrupt;
    if (!failed_a_hash && !allows(Recovery::rewrite, error)) throw;
    return false;
  }
}

}  // namespace pulsepack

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
  std::array<unsigned, 6> by_column;  // each Supplier, an engine, and all else
};
constexpr std::size_t kEngineColumn = 4;
constexpr std::size_t kOtherColumn = 5;

// S3 answers `denied` for a missing key and for one in cold storage. `io` in a store is a bad sector.
// clang-format off
constexpr auto kPolicy = std::to_array<PolicyRow>({
    //                            store                                 peer    local   scratch engine  other
    {ErrorClass::io,             {kOther | kRewrite | kLater,           0,      kOther, kOther, kLater, kLater}},
    {ErrorClass::corrupt,        {kOther | kRewrite | kLater,           kOther, kOther, 0,      kLater, kLater}},
    {ErrorClass::missing,        {kReload | kOther | kRewrite | kLater, kOther, kOther, 0,      kLater, kLater}},
    {ErrorClass::denied,         {kReload | kOther | kRewrite | kLater, 0,      0,      0,      0,      kLater}},
    {ErrorClass::malformed,      {kOther | kLater,                      kOther, kOther, 0,      kLater, kLater}},
    {ErrorClass::limit,          {kOther | kLater,                      kOther, kOther, 0,      kLater, kLater}},
    {ErrorClass::mismatch,       {kOther | kLater,                      kOther, kOther, 0,      kLater, kLater}},
    {ErrorClass::unsupported,    {kOther,                               kOther, 0,      0,      0,      0}},
    {ErrorClass::untrusted,      {0,                                    kOther, 0,      0,      0,      0}},
    {ErrorClass::rollback,       {0,                                    kOther, 0,      0,      0,      0}},
    {ErrorClass::wrong_base,     {kLater,                               kOther, kOther, 0,      kLater, kLater}},
    {ErrorClass::conflict,       {kReload | kLater,                     0,      0,      0,      kLater, kReload | kLater}},
    {ErrorClass::not_found,      {kLater,                               0,      kOther, 0,      kLater, kLater}},
    {ErrorClass::bad_checkpoint, {kLater,                               0,      kOther, 0,      kLater, kLater}},
    {ErrorClass::busy,           {kLater,                               0,      kOther, 0,      kLater, kLater}},
    {ErrorClass::torn,           {kLater,                               0,      kOther, 0,      kLater, kLater}},
    {ErrorClass::pruned,         {kLater,                               0,      0,      0,      kLater, kLater}},
    {ErrorClass::unavailable,    {kLater,                               0,      0,      0,      kLater, kLater}},
});
// clang-format on

bool policy_has(Recovery recovery, const Error& error, std::size_t column) {
  const auto* row = std::ranges::find(kPolicy, error.error_class(), &PolicyRow::error_class);
  return row != kPolicy.end() && (row->by_column.at(column) & static_cast<unsigned>(recovery)) != 0;
}

}  // namespace

bool Error::allows(Recovery recovery) const {
  if (origin_ == ErrorOrigin::tensors) return false;
  if (origin_ == ErrorOrigin::store)
    return policy_has(recovery, *this, static_cast<std::size_t>(Supplier::store));
  return policy_has(recovery, *this, origin_ == ErrorOrigin::engine ? kEngineColumn : kOtherColumn);
}

bool can_replace(Supplier source, const Error& error) {
  // A parser does not know which object it reads. A failed read does, so other `io` errors are local.
  const bool is_remote = source == Supplier::store || source == Supplier::peer;
  const bool may_be_from_source =
      error.origin() == ErrorOrigin::store ? is_remote : !is_remote || error.error_class() != ErrorClass::io;
  return may_be_from_source && policy_has(Recovery::other_source, error, static_cast<std::size_t>(source));
}

void fall_back(Supplier source, const Error& error, const Runtime& runtime, std::string_view cost) {
  if (!can_replace(source, error)) throw;
  notify(runtime, NoticeKind::fallback, fmt::format("{}; {}", error.what(), cost));
}

bool is_readable(const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    const bool failed_a_hash = error.error_class() == ErrorClass::corrupt;
    if (!failed_a_hash && !error.allows(Recovery::rewrite)) throw;
    return false;
  }
}

}  // namespace pulsepack

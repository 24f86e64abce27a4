#include "checkpoint/pattern.h"

#include <re2/re2.h>

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack {

Pattern::Pattern(const std::string& text) {
  RE2::Options options(RE2::Latin1);
  options.set_log_errors(false);
  regex_ = std::make_shared<const RE2>(text, options);
  if (!regex_->ok()) fail(ErrorClass::usage, "{}", escape(regex_->error()));
}

bool Pattern::has_group() const { return regex_->NumberOfCapturingGroups() > 0; }

bool Pattern::is_in(std::string_view text) const {
  return RE2::PartialMatch({text.data(), text.size()}, *regex_);
}

std::optional<std::string> Pattern::group_in(std::string_view text) const {
  std::string group;
  if (!RE2::PartialMatch({text.data(), text.size()}, *regex_, &group)) return std::nullopt;
  return group;
}

std::string Pattern::removed_from(std::string text) const {
  RE2::GlobalReplace(&text, *regex_, "");
  return text;
}

}  // namespace pulsepack

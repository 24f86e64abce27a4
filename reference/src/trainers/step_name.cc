#include "trainers/step_name.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "base/text.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// One sequence of digits, with the rest of the name around it.
struct NumberInName {
  std::string_view before;
  std::string_view digits;
  std::string_view after;
};

enum class Label { none, checkpoint, step };

Step parse_step(std::string_view digits, std::string_view name) {
  std::uint64_t number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
    fail(ErrorClass::limit, {Advice::give_step}, "the number in {} is too large for a step", quote(name));
  return Step{number};
}

std::string name_without_extension(const fs::path& path) {
  static const Pattern extension(R"((\.(pth|pt|ckpt|weights))?\.([A-Za-z][A-Za-z0-9]*|data-\d+-of-\d+)$)");
  return is_folder(path) ? path.filename().native() : extension.removed_from(path.filename());
}

std::vector<NumberInName> numbers_in(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  std::vector<NumberInName> numbers;
  for (std::size_t start = name.find_first_of(kDigits); start != std::string::npos;) {
    const std::size_t end = std::min(name.find_first_not_of(kDigits, start), name.size());
    numbers.push_back({name.substr(0, start), name.substr(start, end - start), name.substr(end)});
    start = name.find_first_of(kDigits, end);
  }
  return numbers;
}

// A date must not be taken as a step: it would stay the head, above every real step.
bool starts_date(const NumberInName& number) {
  static const Pattern date(
      R"(^20[1-9]\d[-_.]?(0[1-9]|1[0-2])[-_.]?(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?(\D|$))");
  return date.is_in({number.digits.data(), number.digits.size() + number.after.size()});
}

Label label_of(const NumberInName& number) {
  static const Pattern step(R"((?i)(step|(^|[^a-z])(iter|iteration|update))[-_=.: ]?$|(^|-)ep\d+-ba$)");
  static const Pattern checkpoint(R"((?i)(checkpoint|ckpt|chkpt|steps|iters|updates)[-_=.: ]?$)");
  static const Pattern unit_follows(R"((?i)^[-_]?(steps|iters|updates)($|[^a-z]))");
  static const Pattern number_continues(R"((?i)^(\.\d|[kmb]($|[^a-z])|-of-\d))");  // 1.5, 10k or a shard
  if (number_continues.is_in(number.after)) return Label::none;
  if (step.is_in(number.before)) return Label::step;
  if (starts_date(number)) return Label::none;
  return checkpoint.is_in(number.before) || unit_follows.is_in(number.after) ? Label::checkpoint
                                                                             : Label::none;
}

StepName ambiguous(std::string_view name, std::string_view one, std::string_view other) {
  return {.doubt = fmt::format("either {} or {} in {} could be the step", one, other, quote(name)),
          .is_ambiguous = true};
}

StepName read_name(const std::string& name) {
  static const Pattern bare(R"((?i)^((model|weights)[-_.]?)?$)");
  static const Pattern second_number(R"(^[-_]\d+$)");
  static const Pattern hub_hash("^[0-9a-f]{40,}$");
  const std::vector<NumberInName> numbers = numbers_in(name);
  if (numbers.empty() || hub_hash.is_in(name)) return {};
  const NumberInName& last = numbers.back();
  const bool ends_in_number = last.after.empty();
  if (ends_in_number && label_of(last) != Label::none) return {parse_step(last.digits, name), true};

  const NumberInName& labelled = *std::ranges::max_element(numbers, {}, label_of);
  const Label label = label_of(labelled);
  if (label == Label::none) {
    if (!ends_in_number) return {};
    if (bare.is_in(last.before) && !starts_date(last)) return {parse_step(last.digits, name)};
    return {.doubt = fmt::format("nothing calls the {} that ends {} a step", last.digits, quote(name))};
  }
  const Step step = parse_step(labelled.digits, name);
  if (second_number.is_in(labelled.after) && !starts_date(last) && parse_step(last.digits, name) != step) {
    // fairseq writes checkpoint_EPOCH_STEP.
    if (label == Label::checkpoint && parse_step(last.digits, name) > step)
      return {parse_step(last.digits, name), true};
    return ambiguous(name, labelled.digits, last.digits);
  }
  for (const NumberInName& other : numbers) {
    if (label_of(other) == label && parse_step(other.digits, name) != step)
      return ambiguous(name, labelled.digits, other.digits);
  }
  return {step, true, true};
}

}  // namespace

StepNames::StepNames(const std::string& pattern) : text_(pattern) {
  constexpr std::size_t kLongestPattern = 1024;
  if (pattern.empty()) return;
  if (pattern.size() > kLongestPattern)
    fail(ErrorClass::limit, "the step pattern is longer than {} bytes", kLongestPattern);
  try {
    pattern_.emplace(pattern);
  } catch (const Error& error) {
    fail(ErrorClass::usage, "the step pattern {} is not a regular expression in RE2's syntax: {}",
         quote(pattern), error.what());
  }
  if (!pattern_->has_group()) {
    fail(ErrorClass::usage, "the step pattern {} needs a group around the step, as in 'epoch-([0-9]+)'",
         quote(pattern));
  }
}

StepName StepNames::read_own(const fs::path& path) const {
  const fs::path normal = normal_path(path);
  const std::string name = normal.filename();
  StepName read;
  if (!pattern_) {
    read = read_name(name_without_extension(normal));
  } else if (const std::string digits = pattern_->group_in(name).value_or("");
             !digits.empty() && without_digits(digits).empty()) {
    read = {parse_step(digits, name), true};
  } else {
    read = {.doubt = fmt::format("the step pattern {} finds no number in {}", quote(text_), quote(name)),
            .is_ambiguous = true};
  }
  if (read.step) read.named_by = normal;
  return read;
}

StepName StepNames::read(const fs::path& path) const {
  // A run's folder may have a name like sweep-steps100, so above the checkpoint only exact names count.
  static const Pattern plain(R"(^(global_)?(step|iter|checkpoint|ckpt)[-_=]?\d+$)");
  StepName own = read_own(path);
  fs::path folder = normal_path(path);
  for (int level = 0; level < 2 && !own.is_labelled && (pattern_ || !own.is_ambiguous); ++level) {
    folder = folder.parent_path();
    if (!pattern_ && !plain.is_in(folder.filename().native())) continue;
    if (StepName above = read_own(folder); above.step) return above;
  }
  return own;
}

fs::path normal_path(const fs::path& path) {
  std::error_code ignored;
  const fs::path normal = fs::absolute(path, ignored).lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

std::string series_of(const std::string& name) {
  // Lightning adds -v1 to a name that is taken, and NeMo adds -last to the newest.
  static const Pattern version(R"((-last)?(-v\d+)?(\.ckpt)?$)");
  return without_digits(version.removed_from(name));
}

std::string lineage_of(const std::string& name) {
  static const Pattern run_label(
      R"((?i)(?:seed|epoch|(?:^|[^a-z])(?:ep|run|fold|trial|stage|phase))[-_=.]?$)");
  std::string lineage = series_of(name);
  for (const NumberInName& number : numbers_in(name)) {
    if (run_label.is_in(number.before)) lineage += fmt::format("/{}", number.digits);
  }
  return lineage;
}

}  // namespace pulsepack

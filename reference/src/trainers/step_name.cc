#include "trainers/step_name.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <regex>

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack {
namespace {

// One run of digits, with the rest of the name around it in lower case.
struct NumberInName {
  std::string before;
  std::string digits;
  std::string after;
};

enum class Label { none, weak, strong };

bool has(const std::string& text, const std::regex& pattern) { return std::regex_search(text, pattern); }

Step parse_step(const std::string& digits, const std::string& name) {
  std::uint64_t number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
    fail(ErrorClass::limit, "the number in {} is too large for a step; pass --step", quote(name));
  return Step{number};
}

std::string name_without_extension(const fs::path& path) {
  static const std::regex extension(R"((\.(pth|pt|ckpt))?\.[A-Za-z][A-Za-z0-9]*$)");
  const std::string name = path.filename().native().substr(0, NAME_MAX);
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? name : std::regex_replace(name, extension, "");
}

std::vector<NumberInName> numbers_in(std::string name) {
  constexpr std::string_view kDigits = "0123456789";
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  std::vector<NumberInName> numbers;
  for (std::size_t start = name.find_first_of(kDigits); start != std::string::npos;) {
    const std::size_t end = std::min(name.find_first_not_of(kDigits, start), name.size());
    numbers.push_back({name.substr(0, start), name.substr(start, end - start), name.substr(end)});
    start = name.find_first_of(kDigits, end);
  }
  return numbers;
}

bool ends_in_date(const NumberInName& number) {
  static const std::regex date(R"((^|\D)(20[1-9]\d[-_.]?(0[1-9]|1[0-2])[-_.]?(0[1-9]|[12]\d|3[01]))"
                               R"(([-_t ]?([01]\d|2[0-3])[-_:.]?[0-5]\d([-_:.]?[0-5]\d)?)?)"
                               R"(|([01]\d|2[0-3])[-:][0-5]\d[-:][0-5]\d|1[4-9]\d{5}(?!000)\d{3}(\d{3})?)$)");
  return has(number.before + number.digits, date);
}

Label label_of(const NumberInName& number) {
  static const std::regex strong(R"((step|(^|[^a-z])(iter|iteration|update))[-_=.: ]?$|(^|-)ep\d+-ba$)");
  static const std::regex weak(R"((checkpoint|ckpt|chkpt|steps|iters|updates)[-_=.: ]?$)");
  static const std::regex unit_follows(R"(^[-_]?(steps|iters|updates)($|[^a-z]))");
  static const std::regex goes_on(R"(^(\.\d|[kmb]($|[^a-z])))");  // 1.5 or 10k
  static const std::regex day_follows(R"(^[-_.](0[1-9]|1[0-2])[-_.][0-3]\d(?!\d))");
  if (has(number.after, goes_on)) return Label::none;
  if (has(number.before, strong)) return Label::strong;
  if (ends_in_date(number) || (number.digits.starts_with("20") && has(number.after, day_follows)))
    return Label::none;
  return has(number.before, weak) || has(number.after, unit_follows) ? Label::weak : Label::none;
}

// What a number without a label is, if it is plainly no step.
std::optional<std::string_view> other_meaning(const NumberInName& number) {
  static const std::vector<std::pair<std::regex, std::string_view>> meanings = [] {
    const auto after = [](std::string_view words) {
      return std::regex(fmt::format(R"((^|[^a-z])({})[-_=.: ]?\d+$)", words));
    };
    return std::vector<std::pair<std::regex, std::string_view>>{
        {after("epoch|epochs|ep"), "an epoch"},
        {after("v|ver|version|rev|rc"), "a version"},
        {after("loss|acc|accuracy|ppl|score|reward|bleu|wer|auc"), "a measurement"},
        {std::regex(R"(\d(\.|e-?)\d+$)"), "part of a measurement or a version"},
        {std::regex(R"((^|[^a-z])((bf|fp|f|nf|int|uint|float|bfloat)(4|8|16|32|64)|i?q\d(_\d)?)$)"),
         "part of a number format"},
        {after("seed|rank|lr|bs|tp|pp|dp|mp|size|shard|part|of|fold|trial|gpu|node|stage|zero|ctx"),
         "a setting"},
        {std::regex(R"(=\d+$)"), "a setting"},
        {std::regex(R"((gpt|qwen|llama|gemma|phi|olmo|glm|smollm|falcon|deepseek-r)[-_]?\d$|resnet-?\d\d$)"),
         "part of a model's name"},
        {std::regex(
             R"((instruct|thinking|chat|base|preview|-[rv]\d)-(2[3-9](0[1-9]|1[0-2])|0[1-9][0-3]\d)$)"),
         "a release tag"},
        {std::regex(R"((^|[^a-z0-9])(?=[a-f0-9]{7,}$)([a-f]*\d+[a-f]+)+\d+$)"), "part of a hash"}};
  }();
  if (ends_in_date(number)) return "part of a date or a time";
  const std::string name = number.before + number.digits;
  for (const auto& [pattern, meaning] : meanings) {
    if (has(name, pattern)) return meaning;
  }
  return std::nullopt;
}

StepName ambiguous(const std::string& name, const std::string& one, const std::string& other) {
  return {.doubt = fmt::format("either {} or {} in {} could be the step", one, other, quote(name)),
          .is_ambiguous = true};
}

StepName read_name(const std::string& name) {
  const std::vector<NumberInName> numbers = numbers_in(name);
  // A hub snapshot or blob is named by a hash.
  if (numbers.empty() ||
      (name.size() >= 40 && name.find_first_not_of("0123456789abcdef") == std::string::npos))
    return {};
  const NumberInName& last = numbers.back();
  const bool ends_in_number = last.after.empty();
  if (ends_in_number && label_of(last) != Label::none) return {parse_step(last.digits, name), true};
  const std::optional<std::string_view> meaning = ends_in_number ? other_meaning(last) : std::nullopt;
  const bool last_may_be_step = ends_in_number && !meaning;

  const NumberInName& labelled = *std::ranges::max_element(numbers, {}, label_of);
  const Label label = label_of(labelled);
  if (label == Label::none) {
    if (last_may_be_step) return {parse_step(last.digits, name)};
    if (!meaning) return {};
    StepName doubted{
        .doubt = fmt::format("the {} that ends {} looks like {}", last.digits, quote(name), *meaning)};
    if (last.digits.size() < 19) doubted.doubted_number = parse_step(last.digits, name);
    return doubted;
  }
  const Step step = parse_step(labelled.digits, name);
  if (last_may_be_step && parse_step(last.digits, name) != step) {
    // fairseq writes checkpoint_EPOCH_STEP.
    if (label == Label::weak && parse_step(last.digits, name) > step)
      return {parse_step(last.digits, name), true};
    return ambiguous(name, labelled.digits, last.digits);
  }
  for (const NumberInName& other : numbers) {
    if (label_of(other) == label && parse_step(other.digits, name) != step)
      return ambiguous(name, labelled.digits, other.digits);
  }
  return {step, true, !last_may_be_step};
}

}  // namespace

struct StepNames::Pattern {
  std::string text;
  std::regex regex;

  StepName read(const std::string& name) const {
    std::smatch match;
    if (!std::regex_search(name, match, regex) || match.length(1) == 0 || !without_digits(match[1]).empty()) {
      return {.doubt = fmt::format("--step-pattern {} finds no number in {}", quote(text), quote(name)),
              .is_ambiguous = true};
    }
    return {parse_step(match[1], name), true};
  }
};

StepNames::StepNames(const std::string& pattern) {
  constexpr std::size_t kLongestPattern = 1024;
  if (pattern.empty()) return;
  if (pattern.size() > kLongestPattern)
    fail(ErrorClass::limit, "--step-pattern is longer than {} bytes", kLongestPattern);
  try {
    pattern_ = std::make_shared<const Pattern>(Pattern{pattern, std::regex(pattern)});
  } catch (const std::regex_error& error) {
    fail(ErrorClass::usage, "--step-pattern {} is not a regular expression: {}", quote(pattern),
         error.what());
  }
  if (pattern_->regex.mark_count() == 0) {
    fail(ErrorClass::usage, "--step-pattern {} needs a group around the step, as in 'epoch-([0-9]+)'",
         quote(pattern));
  }
}

StepName StepNames::read_own(const fs::path& path) const {
  const fs::path normal = normal_path(path);
  return pattern_ ? pattern_->read(normal.filename().native().substr(0, NAME_MAX))
                  : read_name(name_without_extension(normal));
}

StepName StepNames::read(const fs::path& path) const {
  // A run's folder may mention steps too, so only the plain names of trainers count.
  static const std::regex plain(R"(^(global_)?(step|iter|checkpoint|ckpt)[-_=]?\d+$)");
  StepName own = read_own(path);
  fs::path folder = normal_path(path);
  for (int level = 0; level < 2 && !own.step && (pattern_ || !own.is_ambiguous); ++level) {
    folder = folder.parent_path();
    if (!pattern_ && !has(folder.filename(), plain)) continue;
    if (StepName above = read_own(folder); above.step) return above;
  }
  return own;
}

fs::path normal_path(const fs::path& path) {
  std::error_code ignored;
  const fs::path normal = fs::absolute(path, ignored).lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

std::string without_digits(std::string name) {
  std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return name;
}

std::string series_of(const fs::path& path) {
  // Lightning adds -v1 to a name that is taken.
  static const std::regex version(R"(-v\d+(?=\.ckpt$))");
  const fs::path normal = normal_path(path);
  return without_digits(normal.parent_path() / std::regex_replace(normal.filename().native(), version, ""));
}

}  // namespace pulsepack

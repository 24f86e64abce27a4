#include "checkpoint/json_scan.h"

#include <climits>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"

namespace pulsepack {
namespace {

constexpr unsigned kDeepestJson = 128;  // as in the reference safetensors reader
constexpr std::size_t kMostLineBreaksInARow = 65536;

class JsonForwarder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit JsonForwarder(const std::function<void(const JsonEvent&)>& visit) : visit_(visit) {}

  bool null() override { return emit(Kind::null); }
  bool boolean(bool /*value*/) override { return emit(Kind::other); }
  bool number_integer(std::int64_t /*value*/) override { return emit(Kind::other); }
  bool number_unsigned(std::uint64_t value) override { return emit(Kind::whole_number, {}, value); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return emit(Kind::other); }
  bool string(std::string& text) override { return emit(Kind::string, text); }
  bool binary(binary_t& /*value*/) override { return emit(Kind::other); }
  bool start_object(std::size_t /*size*/) override { return open(Kind::object); }
  bool start_array(std::size_t /*size*/) override { return open(Kind::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool key(std::string& text) override {
    key_.swap(text);
    return true;
  }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    fail(ErrorClass::bad_checkpoint, "its JSON is invalid or cut short at byte {}", position);
  }

 private:
  using Kind = JsonEvent::Kind;

  bool emit(Kind kind, std::string_view text = {}, std::uint64_t number = 0) {
    visit_({kind, depth_, key_, text, number});
    key_.clear();
    return true;
  }
  bool open(Kind kind) {
    if (depth_ == kDeepestJson) fail(ErrorClass::limit, "its JSON is more than {} levels deep", kDeepestJson);
    emit(kind);
    ++depth_;
    return true;
  }
  bool close() {
    --depth_;
    return emit(Kind::end);
  }

  const std::function<void(const JsonEvent&)>& visit_;
  unsigned depth_ = 0;
  std::string key_;
};

// Refuses what the parser handles badly. It takes a NUL for the end of the text, and its error messages copy
// each control character as eight bytes.
void check_control_characters(std::string_view text) {
  std::size_t since_quote = 0;
  for (const char c : text) {
    if (c == '"') since_quote = 0;
    if (static_cast<std::uint8_t>(c) >= ' ') continue;
    if (c == '\0') fail(ErrorClass::bad_checkpoint, "it holds a NUL byte where JSON in UTF-8 should be");
    if (++since_quote > kMostLineBreaksInARow) {
      fail(ErrorClass::limit, "its JSON has more than {} tabs and line breaks in a row",
           kMostLineBreaksInARow);
    }
  }
}

}  // namespace

void scan_json(ByteView json, const std::function<void(const JsonEvent&)>& visit) {
  constexpr std::string_view kPadding(" \t\r\n\0", 5);
  const std::string_view text = text_of(json.first(text_of(json).find_last_not_of(kPadding) + 1));
  check_control_characters(text);
  JsonForwarder forwarder(visit);
  nlohmann::json::sax_parse(text.begin(), text.end(), &forwarder);
}

std::string json_string(std::string_view text) {
  if (!is_utf8(text)) fail(ErrorClass::usage, "{} is not UTF-8 text", quote(text));
  return nlohmann::json(text).dump();
}

bool read_shard_index(ByteView index,
                      const std::function<void(std::string_view tensor, std::string_view shard)>& take) {
  bool has_map = false;
  bool in_map = false;
  scan_json(index, [&](const JsonEvent& event) {
    if (event.depth == 1) in_map = event.key == "weight_map" && event.kind == JsonEvent::Kind::object;
    has_map = has_map || in_map;
    if (!in_map || event.depth != 2) return;
    if (event.kind != JsonEvent::Kind::string || event.text.size() > PATH_MAX)
      fail(ErrorClass::bad_checkpoint, "it gives no file name for tensor {}", quote(event.key));
    take(event.key, event.text);
  });
  return has_map;
}

}  // namespace pulsepack

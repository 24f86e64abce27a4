#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "console.h"
#include "delta_io.h"
#include "format/limits.h"
#include "format/object.h"
#include "object_json.h"
#include "shared_options.h"
#include "verbs.h"

namespace pulsepack::cli {
namespace {

bool is_leaf(const Json& json) {
  return !json.is_structured() || json.empty() || (json.is_array() && json.front().is_number());
}

// Indented, in the manner of YAML.
// NOLINTNEXTLINE(misc-no-recursion): the depth is that of our own objects
void append_outline(std::string& text, const Json& json, const std::string& indent) {
  for (const auto& item : json.items()) {
    const Json& value = item.value();
    text += indent + (json.is_object() ? escape(item.key()) + ":" : "-");
    if (is_leaf(value)) {
      text += fmt::format(" {}\n", value.is_string() ? escape(value.get<std::string>()) : value.dump());
    } else if (json.is_array() && value.is_object()) {
      std::string fields;
      append_outline(fields, value, indent + "  ");
      text += fields.substr(indent.size() + 1);
    } else {
      text += "\n";
      append_outline(text, value, indent + "  ");
    }
  }
}

// Appends to `bytes` until it is `size` long, or the source ends.
void read_up_to(const ByteSource& source, Bytes& bytes, std::size_t size) {
  Bytes piece(64 * kKiB);
  while (bytes.size() < size) {
    const std::size_t count = source({piece.data(), std::min(piece.size(), size - bytes.size())});
    if (count == 0) return;
    append(bytes, {piece.data(), count});
  }
}

class InspectVerb final : public Verb {
 public:
  void declare(Command& command) override {
    command.describe("Show what is in a delta file, an object of a store, or a safetensors file",
                     "pulsepack inspect store/chain");
    command.argument("FILE", "The file, or - for standard input", file_);
    add_trust_option(command, trust_);
  }

  void run(Console& console) override {
    if (is_folder(file_)) {
      fail(ErrorClass::usage, "{} is a directory; name one file, or use `pulsepack log` on a store",
           quote(file_));
    }
    const ByteSource source = open_stream(file_, console.runtime());
    Json json;
    try {
      json = describe(source);
    } catch (const Error& error) {
      fail_because(error, {}, "cannot inspect {}: {}", quote(file_), error.what());
    }
    std::string text;
    append_outline(text, json, "");
    text.pop_back();
    console.result(json, text);
  }

 private:
  Json describe(const ByteSource& source) const {
    Bytes bytes;
    read_up_to(source, bytes, kHeaderSize);
    if (!has_magic(bytes) && file_ != "-" && !trust_) return safetensors_json(file_);
    if (kind_of(bytes) != ObjectKind::delta_file) {
      read_up_to(source, bytes, limits::kPackSize + 1);
      if (bytes.size() > limits::kPackSize) fail(ErrorClass::limit, "it is larger than any object may be");
      return object_json(bytes, trust_);
    }
    ByteReader header(bytes);
    const auto from_the_start = [&](MutableByteView buffer) {
      if (header.rest().empty()) return source(buffer);
      const ByteView piece = header.take(std::min(buffer.size(), header.rest().size()));
      std::ranges::copy(piece, buffer.begin());
      return piece.size();
    };
    return delta_file_json(from_the_start, trust_);
  }

  std::string file_;
  std::optional<PublicKey> trust_;
};

}  // namespace

std::unique_ptr<Verb> make_inspect() { return std::make_unique<InspectVerb>(); }

}  // namespace pulsepack::cli

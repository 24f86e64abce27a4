#include "checkpoint/private_keys.h"

#include <cctype>

#include "base/fail.h"
#include "base/text.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// Source code and manuals mention the PEM label too, so it counts only if base64 follows.
bool starts_with_key_data(std::string_view text) {
  constexpr int kShortestKey = 64;  // Ed25519, in base64
  int letters = 0;
  for (std::size_t i = 0; i < text.size() && letters < kShortestKey; ++i) {
    const auto letter = static_cast<unsigned char>(text[i]);
    if (letter == '\\') {
      if (text.substr(i + 1).starts_with('n') || text.substr(i + 1).starts_with('r')) ++i;
    } else if (std::isalnum(letter) != 0 || letter == '+' || letter == '/') {
      ++letters;
    } else if (std::isspace(letter) == 0) {
      return false;
    }
  }
  return letters == kShortestKey;
}

}  // namespace

bool is_text(ByteView start) {
  return text_of(start).substr(0, kSearchedForKeys).find('\0') == std::string_view::npos;
}

void refuse_private_key(std::string_view file, ByteView contents) {
  constexpr std::string_view kLabelEnd = "PRIVATE KEY-----";
  const std::string_view text =
      text_of(contents).substr(0, is_text(contents) ? kTextSearchedForKeys : kSearchedForKeys);
  for (std::size_t at = 0; (at = text.find(kLabelEnd, at)) != std::string_view::npos;) {
    const bool is_end = text.substr(0, at).ends_with("END ");
    at += kLabelEnd.size();
    if (is_end || !starts_with_key_data(text.substr(at))) continue;
    fail(ErrorClass::bad_checkpoint, {Advice::exclude},
         "{} holds a private key, which every reader of the checkpoint would get", quote(file));
  }
}

}  // namespace pulsepack

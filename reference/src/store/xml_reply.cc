#include "store/xml_reply.h"

#include <fmt/core.h>

#include <pugixml.hpp>

#include "base/text.h"
#include "store/settings.h"

namespace pulsepack {

std::string xml_field(ByteView document, const char* name) {
  pugi::xml_document tree;
  if (!tree.load_buffer(document.data(), document.size())) return {};
  const auto is_wanted = [&](pugi::xml_node node) { return std::string_view(node.name()) == name; };
  return std::string(trimmed(tree.find_node(is_wanted).child_value()));
}

std::string error_code_in(ByteView document) {
  constexpr std::size_t kLongestCode = 64;
  std::string code = xml_field(document, "Code");
  return code.size() <= kLongestCode && is_word(code, ".") ? code : "";
}

std::string quote_server(std::string message, std::span<const std::string> secrets) {
  constexpr std::size_t kLongestMessage = 300;
  constexpr std::size_t kShortestSecret = 8;
  constexpr std::size_t kShortestToken = 40;
  for (const std::string& secret : secrets) {
    for (std::size_t at = 0;
         secret.size() >= kShortestSecret && (at = message.find(secret, at)) != std::string::npos;)
      message.replace(at, secret.size(), "...");
  }
  // A word this long may be a signature or an encoded token, so it is hidden.
  std::string shown;
  for (std::size_t at = 0, end = 0; at < message.size() && shown.size() < kLongestMessage; at = end + 1) {
    for (end = at; end < message.size() && is_word(message.substr(end, 1), "+/=%_");) ++end;
    shown += (end - at < kShortestToken ? message.substr(at, end - at) : "...") + message.substr(end, 1);
  }
  return fmt::format("\"{}{}\"", escape(shown), shown.size() < kLongestMessage ? "" : "...");
}

std::string describe_answer(const HttpResponse& response, std::span<const std::string> secrets) {
  const std::string code = error_code_in(response.body);
  const std::string message = xml_field(response.body, "Message");
  return fmt::format("HTTP {}{}{}{}", response.status, code.empty() ? "" : " ", code,
                     message.empty() ? "" : ": " + quote_server(message, secrets));
}

std::optional<ListingPage> parse_listing(ByteView document) {
  pugi::xml_document tree;
  if (!tree.load_buffer(document.data(), document.size())) return std::nullopt;
  const pugi::xml_node result = tree.child("ListBucketResult");
  if (result.empty()) return std::nullopt;
  ListingPage page;
  for (const pugi::xml_node entry : result.children("Contents")) {
    const auto size = parse_decimal(trimmed(entry.child_value("Size")));
    if (!size) return std::nullopt;
    page.objects.push_back({entry.child_value("Key"), *size});
  }
  for (const pugi::xml_node entry : result.children("CommonPrefixes"))
    page.folders.emplace_back(entry.child_value("Prefix"));
  if (trimmed(result.child_value("IsTruncated")) == "true") {
    page.next_token = result.child_value("NextContinuationToken");
    if (page.next_token.empty()) return std::nullopt;
  }
  return page;
}

}  // namespace pulsepack

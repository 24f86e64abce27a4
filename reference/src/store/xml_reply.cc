#include "store/xml_reply.h"

#include <fmt/core.h>

#include <pugixml.hpp>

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

std::string describe_answer(const HttpResponse& response) {
  const std::string code = error_code_in(response.body);
  return fmt::format("HTTP {}{}{}", response.status, code.empty() ? "" : " ", code);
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
  if (trimmed(result.child_value("IsTruncated")) == "true") {
    page.next_token = result.child_value("NextContinuationToken");
    if (page.next_token.empty()) return std::nullopt;
  }
  return page;
}

}  // namespace pulsepack

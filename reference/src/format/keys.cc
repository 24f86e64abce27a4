#include "format/keys.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <regex>

#include "format/limits.h"

namespace pulsepack {
namespace {

constexpr std::size_t kLongestKeyPart = 255;

bool is_valid_key_part(std::string_view part) {
  return !part.empty() && part.size() <= kLongestKeyPart && part.front() != '.' &&
         part.find("..") == std::string_view::npos &&
         part.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == std::string_view::npos;
}

std::string_view suffix_of(ObjectKind kind) {
  static const std::map<ObjectKind, std::string_view> suffixes = {{ObjectKind::chain_page, ".page"},
                                                                  {ObjectKind::manifest, ".manifest"},
                                                                  {ObjectKind::file_page, ".files"},
                                                                  {ObjectKind::tensor_page, ".tensors"},
                                                                  {ObjectKind::digest_page, ".digests"},
                                                                  {ObjectKind::anchor, ".anchor"},
                                                                  {ObjectKind::delta, ".delta"},
                                                                  {ObjectKind::pack_index, ".index"},
                                                                  {ObjectKind::pack, ".pack"}};
  return suffixes.at(kind);
}

const std::string& folder_of(ObjectKind root) {
  if (root == ObjectKind::anchor) return kAnchorFolder;
  if (root == ObjectKind::delta) return kDeltaFolder;
  return root == ObjectKind::chain_page ? kPageFolder : kManifestFolder;
}

std::string attempt_stem(std::uint64_t generation, const AttemptId& attempt, std::uint64_t number) {
  return fmt::format("{:08}-{}-{}", generation, to_hex(ByteView(attempt.bytes).first(8)), number);
}

// Like every key, it holds the generation that the commit started from.
std::string key_of_chain_copy(const Chain& chain, std::string_view suffix) {
  return fmt::format("{}{:08}-{}{}", kPageFolder, chain.generation - 1, chain.commits.front().attempt.hex(),
                     suffix);
}

bool is_chain_copy_key(std::string_view key, std::string_view suffix) {
  return key.starts_with(kPageFolder) && key.ends_with(suffix) &&
         generation_of_key(key).value_or(UINT64_MAX) != UINT64_MAX;
}

}  // namespace

bool is_valid_key(std::string_view key) {
  const std::size_t slash = key.find('/');
  if (slash == std::string_view::npos) return is_valid_key_part(key);
  return is_valid_key_part(key.substr(0, slash)) && is_valid_key_part(key.substr(slash + 1));
}

bool is_mutable_key(std::string_view key) { return key.find('/') == std::string_view::npos; }
bool is_edge_key(std::string_view key) {
  return key.starts_with(kAnchorFolder) || key.starts_with(kDeltaFolder);
}

std::optional<std::uint64_t> generation_of_key(std::string_view key) {
  const std::string_view folder = key.substr(0, key.find('/') + 1);
  const std::string_view name = key.substr(folder.size());
  if (std::ranges::count(kRunFolders, folder) == 0 || key.size() > limits::kKeySize ||
      !is_valid_key_part(name))
    return std::nullopt;
  std::uint64_t generation = 0;
  const char* end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data(), end, generation);
  if (parsed.ec != std::errc() || parsed.ptr == end || *parsed.ptr != '-') return std::nullopt;
  return generation;
}

std::string attempt_key(std::uint64_t generation, const AttemptId& attempt, std::uint64_t number,
                        const ObjectName& name) {
  return fmt::format("{}{}{}{}", folder_of(name.edge), attempt_stem(generation, attempt, number),
                     name.step ? fmt::format(".step{}", number_of(*name.step)) : "", suffix_of(name.kind));
}

std::string index_key_of(const std::string& pack_key) {
  return pack_key.substr(0, pack_key.rfind('.')).append(suffix_of(ObjectKind::pack_index));
}

bool is_attempt_key(std::string_view key) {
  static const std::regex form(
      R"([a-z]+/\d{8,}-[0-9a-f]{16}-\d+(\.step\d+)?)"
      R"(\.(manifest|files|tensors|digests|anchor|delta|pack|index|page|pending)(\.[0-9a-f]{12}\.tmp)?)");
  return generation_of_key(key) && std::regex_match(key.begin(), key.end(), form);
}

std::string_view attempt_in_key(std::string_view key) {
  key.remove_prefix(key.find('/') + 1);
  return key.substr(0, key.rfind('-'));
}

bool has_suffix_of(ObjectKind kind, std::string_view key) { return key.ends_with(suffix_of(kind)); }

std::string pending_key(std::uint64_t generation, const AttemptId& attempt, std::uint64_t number) {
  return kAnchorFolder + attempt_stem(generation, attempt, number) + ".pending";
}

bool is_pending_mark(std::string_view key, std::uint64_t size) {
  return key.ends_with(".pending") && size == 0;
}

std::string spare_key(const Chain& chain) { return key_of_chain_copy(chain, ".spare"); }
std::string draft_key(const Chain& chain) { return key_of_chain_copy(chain, ".draft"); }
bool is_spare_key(std::string_view key) { return is_chain_copy_key(key, ".spare"); }
bool is_draft_key(std::string_view key) { return is_chain_copy_key(key, ".draft"); }
std::uint64_t generation_of_spare(std::string_view key) { return generation_of_key(key).value() + 1; }

std::string kept_chain_key(std::uint64_t number) {
  return fmt::format("{}00000000-{:08}.kept", kPageFolder, number);
}

bool is_kept_chain_key(std::string_view key) {
  return key.starts_with(kPageFolder + "00000000-") && key.ends_with(".kept");
}

}  // namespace pulsepack

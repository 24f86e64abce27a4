#include "store/hub_names.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "base/text.h"
#include "format/origin.h"
#include "store/relative_paths.h"
#include "store/url.h"

namespace pulsepack {
namespace {

nlohmann::json parse_answer(ByteView answer) {
  constexpr int kDeepestJson = 64;
  return nlohmann::json::parse(answer, [](int depth, auto, auto&) { return depth <= kDeepestJson; });
}

}  // namespace

std::optional<HubName> HubName::parse(const std::string& text) {
  if (!lower_case(text).starts_with(kHubScheme)) return std::nullopt;
  std::string rest = text.substr(kHubScheme.size());
  if (!rest.ends_with('/')) rest += '/';
  // The hub's oldest models have no owner.
  const std::size_t first = rest.find_first_of("@/");
  const bool has_owner = rest[first] == '/' && first + 1 < rest.size();
  const std::size_t end = has_owner ? rest.find_first_of("@/", first + 1) : first;
  const std::size_t slash = rest.find('/', end);
  HubName name{rest.substr(0, end),
               end == slash ? "main" : percent_decode(rest.substr(end + 1, slash - end - 1)),
               rest.substr(slash + 1)};
  if (!is_hub_repository(name.repository) || !is_relative_path("./" + name.folder + "file") ||
      !is_relative_path("./" + name.revision)) {
    // Not quoted: it may hold a password.
    fail(ErrorClass::usage, "that is no model on the hub: write hf://OWNER/NAME[@REVISION][/FOLDER]");
  }
  return name;
}

bool is_copy_of(const HubFile& listed, const File& file, const Runtime& runtime) {
  if (!listed.sha256 || file.status().size != listed.size) return false;
  Sha256 hash;
  Bytes piece(kMiB);
  for (std::uint64_t done = 0; done < listed.size; done += piece.size()) {
    throw_if_cancelled(runtime);
    piece.resize(std::min<std::uint64_t>(piece.size(), listed.size - done));
    file.read_at(done, piece);
    hash.update(piece);
  }
  return hash.finish() == listed.sha256;
}

std::optional<std::string> parse_hub_commit(ByteView answer) try {
  const std::string commit = parse_answer(answer).at("sha");
  return is_hub_commit(commit) ? std::optional(commit) : std::nullopt;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

std::optional<std::vector<HubFile>> parse_hub_files(ByteView answer) try {
  std::vector<HubFile> files;
  for (const nlohmann::json& entry : parse_answer(answer)) {
    if (entry.at("type") != "file") continue;
    if (!entry.at("size").is_number_unsigned() ||
        !is_relative_path("./" + entry.at("path").get<std::string>()))
      return std::nullopt;
    HubFile& file = files.emplace_back(HubFile{entry.at("path"), entry.at("size")});
    if (entry.contains("lfs")) file.sha256 = Digest::from_hex(entry["lfs"].at("oid").get<std::string>());
  }
  return files;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

std::string next_page_query(const std::string& links) {
  const std::size_t end = links.find(R"(>; rel="next")");
  const std::size_t start = end == std::string::npos ? end : links.rfind('<', end);
  if (start == std::string::npos) return {};
  return Url::parse(links.substr(start + 1, end - start - 1)).value_or(Url{}).query;
}

}  // namespace pulsepack

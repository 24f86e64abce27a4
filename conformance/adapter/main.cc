// The reference implementation's side of the protocol in conformance/protocol.md.
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "behaviour.h"
#include "chain/chain_reader.h"
#include "codec/block_decoder.h"
#include "editing.h"
#include "format/features.h"
#include "loco.h"
#include "pulsepack/delta_file.h"
#include "pulsepack/detach.h"
#include "pulsepack/error.h"
#include "pulsepack/publish.h"
#include "pulsepack/restore.h"

namespace pulsepack {
namespace {

Json serve_describe(const Json& /*request*/) { return {{"features", features::kAll}}; }

Json serve_decode_block(const Json& request) {
  Bytes block = request.at("base").is_null() ? Bytes(request.at("length").get<std::size_t>())
                                             : bytes_at(request, "base");
  BlockDecoder().apply(request.at("encoding").get<BlockEncoding>(), bytes_at(request, "payload"), block);
  std::ofstream(text_at(request, "out"), std::ios::binary) << text_of(block);
  return {};
}

Json serve_patch(const Json& request) {
  patch(text_at(request, "base"), source_at(request, "delta"), text_at(request, "out"),
        {.trust = hex_at<PublicKey>(request, "trust")});
  return {};
}

Json serve_restore(const Json& request) {
  const RestoreOptions options{
      .step = selector_of(request), .trust = hex_at<PublicKey>(request, "trust"), .skip_pruned = true};
  const Restored restored =
      restore(*store_at(request, "store"), text_at(request, "out"), options, impatient());
  Json reply = {{"dropped_files", restored.pruned_files}};
  if (const auto& digest = restored.digests.checkpoint) reply["checkpoint_digest"] = to_hex(digest->bytes);
  return reply;
}

Json serve_follow(const Json& request) {
  RestoreOptions options{.trust = hex_at<PublicKey>(request, "trust"), .skip_pruned = true};
  std::optional<LastSeenChain> last_seen;
  for (const Json& read : request.at("reads")) {
    const std::shared_ptr<Store> store = store_at(read, "store");
    ChainReader chain(Repository(*store), {options.trust});
    chain.continue_from(last_seen, Repository(store));
    last_seen = remember(chain.load());
    restore(*store, text_at(read, "out"), options);
    options.base = text_at(read, "out");
  }
  return {};
}

Json serve_diff(const Json& request) {
  diff_to_file(text_at(request, "base"), text_at(request, "target"), text_at(request, "out"),
               {.key = key_of(request)});
  return {};
}

Json serve_publish(const Json& request) {
  PublisherOptions options{.writer = {.key = key_of(request)}};
  if (request.contains("digest"))
    options.digest = text_at(request, "digest") == "xxh3" ? DigestScheme::xxh3 : DigestScheme::sha256;
  if (!request.value("origin", Json()).is_null()) options.origin = {origin_directory(request.at("origin"))};
  Publisher publisher(store_at(request, "store"), options, impatient());
  for (const Json& checkpoint : request.at("checkpoints")) {
    publisher.publish(text_at(checkpoint, "path"),
                      {.step = step_of(checkpoint), .rewind = request.at("rewind").get<bool>()});
  }
  return {};
}

Json serve_detach(const Json& request) {
  detach(*store_at(request, "store"), {.writer = {.key = key_of(request)}}, impatient());
  return {};
}

// A request without a hub gets none, and no request gets what this machine has cached.
void choose_hub(const Json& request) {
  const Json hub = request.value("hub", Json());
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs between two requests
  ::setenv("HF_HUB_OFFLINE", hub.is_null() ? "1" : "0", 1);
  ::setenv("HF_ENDPOINT", hub.is_null() ? "" : hub.get<std::string>().c_str(), 1);
  ::setenv("HF_HUB_CACHE", "/dev/null", 1);
  ::unsetenv("HF_TOKEN");
  // NOLINTEND(concurrency-mt-unsafe)
}

Json reply_to(const std::string& line) {
  const std::map<std::string, Json (*)(const Json&)> operations = {{"describe", serve_describe},
                                                                   {"decode_block", serve_decode_block},
                                                                   {"patch", serve_patch},
                                                                   {"restore", serve_restore},
                                                                   {"follow", serve_follow},
                                                                   {"diff", serve_diff},
                                                                   {"publish", serve_publish},
                                                                   {"apply", serve_apply},
                                                                   {"pull", serve_pull},
                                                                   {"prune", serve_prune},
                                                                   {"detach", serve_detach},
                                                                   {"compact", serve_compact},
                                                                   {"verify", serve_verify},
                                                                   {"copy", serve_copy},
                                                                   {"repair", serve_repair},
                                                                   {"recover", serve_recover},
                                                                   {"insert", serve_insert},
                                                                   {"restate", serve_restate},
                                                                   {"rotate", serve_rotate},
                                                                   {"set_tag", serve_set_tag},
                                                                   {"remove_tag", serve_remove_tag},
                                                                   {"loco_contribute", serve_loco_contribute},
                                                                   {"loco_step", serve_loco_step},
                                                                   {"loco_replay", serve_loco_replay}};
  try {
    const Json request = Json::parse(line);
    const auto operation = operations.find(text_at(request, "operation"));
    if (operation == operations.end()) return {{"outcome", "unsupported"}};
    fs::current_path(text_at(request, "directory"));
    choose_hub(request);
    Json reply = operation->second(request);
    reply["outcome"] = "ok";
    return reply;
  } catch (const Error& error) {
    return {{"outcome", "rejected"}, {"class", name_of(error.error_class())}, {"message", error.what()}};
  } catch (const std::exception& error) {
    return {{"outcome", "error"}, {"message", error.what()}};
  }
}

}  // namespace
}  // namespace pulsepack

// NOLINTNEXTLINE(bugprone-exception-escape): the runner reports a crash
int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << pulsepack::reply_to(line).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)
              << '\n'
              << std::flush;
  }
}

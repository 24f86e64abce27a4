#include "shared_options.h"

#include "base/fail.h"
#include "base/option_values.h"
#include "base/text.h"

namespace pulsepack::cli {
namespace {

template <typename Value>
Value parse_choice(std::string_view text, std::initializer_list<std::pair<std::string_view, Value>> choices) {
  std::string names;
  for (const auto& [name, value] : choices) {
    if (name == text) return value;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
  }
  fail(ErrorClass::usage, "{} is not one of {}", quote(text), names);
}

void parse_compression(std::string_view text, EncodingOptions& encoding) {
  constexpr std::string_view kWithLevel = "zstd:";
  if (text.starts_with(kWithLevel)) {
    encoding.zstd_level = static_cast<int>(parse_number(text.substr(kWithLevel.size()), 1, 22));
    text = "zstd";
  }
  encoding.compressor = parse_choice<Compressor>(
      text, {{"zstd", Compressor::zstd}, {"lz4", Compressor::lz4}, {"none", Compressor::none}});
}

}  // namespace

void StoreArgument::declare(Command& command) {
  command.argument("STORE",
                   "A directory, s3://bucket/prefix, gs://bucket/prefix, or an http(s) URL for reading",
                   location);
  add_network_options(command, network);
}

void add_network_options(Command& command, NetworkOptions& network) {
  command.group("Network options", [&] {
    command.option("--connections", "N", "Transfers at one time (default: 8)",
                   [&](const std::string& value) { network.connections = parse_number(value, 1, 256); });
    command.option("--retries", "N", "Retries of a failed request (default: 10)",
                   [&](const std::string& value) { network.retries = parse_number(value, 0, 10000); });
    command.option("--stall-timeout", "TIME", "Retry a transfer that stalls for this long (default: 30s)",
                   [&](const std::string& value) { network.stall_timeout = parse_duration(value); });
    command.option("--limit-rate", "RATE", "Transfer no faster than this, such as 100Mbit",
                   [&](const std::string& value) {
                     network.max_bytes_per_second = static_cast<std::uint64_t>(parse_bandwidth(value) / 8);
                   });
    command.option("--proxy", "URL", "Use this proxy",
                   [&](const std::string& value) { network.proxy = value; });
    command.option("--ca-bundle", "FILE", "Trust these certificate authorities",
                   [&](const std::string& value) { network.ca_bundle = value; });
    command.repeated_option(
        "--origin", "STORE|CHECKPOINT",
        "Where a fork's origin is, if not where the fork says. For publish to a new store: "
        "the store or hf://OWNER/NAME to build on",
        [&](const std::string& value) {
          if (value.empty()) fail(ErrorClass::usage, "the location is empty");
          network.origins.push_back(value);
        });
  });
}

void add_trust_option(Command& command, std::optional<PublicKey>& trust) {
  command.option("--trust", "FILE", "Accept only what this public key, or a successor of it, signed",
                 [&](const std::string& value) { trust = load_public_key(value); });
}

void add_key_option(Command& command, std::optional<SigningKey>& key) {
  command.option("--key", "FILE", "Sign with this private key",
                 [&](const std::string& value) { key = SigningKey::load(value); });
}

void add_origin_key_option(Command& command, std::optional<SigningKey>& key) {
  command.option("--origin-key", "FILE", "The private key of the origin's store, if that is not --key",
                 [&](const std::string& value) { key = SigningKey::load(value); });
}

void add_single_writer_option(Command& command, bool& single_writer) {
  command.flag("--single-writer", "Promise that nobody else writes, for a store without conditional writes",
               single_writer);
}

void add_writer_options(Command& command, WriterOptions& writer) {
  add_key_option(command, writer.key);
  add_trust_option(command, writer.trust);
  add_single_writer_option(command, writer.single_writer);
}

void StepArgument::declare(Command& command, const std::string& help) {
  command.option("--step", "N|TAG", help, [&](const std::string& value) {
    const StepSelector parsed = parse_step_selector(value);
    selector.step = parsed.step;
    selector.tag = parsed.tag;
    is_given = true;
  });
  command.option("--manifest", "HASH", "The step with this manifest, even one that a rewind abandoned",
                 [&](const std::string& value) {
                   selector.manifest = Digest::from_hex(value);
                   is_given = true;
                   if (!selector.manifest)
                     fail(ErrorClass::usage, "{} is not 64 hex digits; `pulsepack log --long` prints them",
                          quote(value));
                 });
}

void add_verify_option(Command& command, Verification& verification) {
  command.option("--verify", "digest|checksum", "End on the digests (default), or on 64-bit checksums",
                 [&](const std::string& value) {
                   verification = parse_choice<Verification>(
                       value, {{"digest", Verification::digest}, {"checksum", Verification::checksum}});
                 });
}

void add_encoding_options(Command& command, EncodingOptions& encoding) {
  command.option("--encoding", "auto|fast|residual|overwrite|dense",
                 "How changed blocks are coded (default: auto)", [&](const std::string& value) {
                   encoding.encoding = parse_choice<Encoding>(value, {{"auto", Encoding::automatic},
                                                                      {"fast", Encoding::fast},
                                                                      {"residual", Encoding::residual},
                                                                      {"overwrite", Encoding::overwrite},
                                                                      {"dense", Encoding::dense}});
                 });
  command.option("--compress", "zstd[:LEVEL]|lz4|none",
                 "How dense and overwrite blocks are compressed (default: zstd:1)",
                 [&](const std::string& value) { parse_compression(value, encoding); });
  command.option(
      "--bandwidth", "RATE", "Choose both for a link of this speed, such as 400Mbit",
      [&](const std::string& value) { encoding = encoding_for_bandwidth(parse_bandwidth(value)); });
  command.forbid_together("--bandwidth", "--encoding");
  command.forbid_together("--bandwidth", "--compress");
}

void add_digest_option(Command& command, const std::string& help, std::optional<DigestScheme>& scheme) {
  command.option("--digest", "sha256|xxh3", help, [&](const std::string& value) {
    scheme =
        parse_choice<DigestScheme>(value, {{"sha256", DigestScheme::sha256}, {"xxh3", DigestScheme::xxh3}});
  });
}

void add_file_choice_options(Command& command, std::vector<std::string>& exclude, bool& skip_pruned) {
  command.glob_option("--exclude", "Leave out the files that match", exclude);
  command.flag("--skip-pruned", "Leave out the files that were pruned from the step, instead of failing",
               skip_pruned);
}

void add_input_options(Command& command, InputOptions& input) {
  command.glob_option("--exclude", "Leave out the files that match", input.exclude);
  command.glob_option(
      "--opaque", "Take the files that match as plain bytes, without parsing or checking them", input.opaque);
  command.flag("--follow-links", "Also take in the folders and files outside a checkpoint that it links to",
               input.follow_links);
}

}  // namespace pulsepack::cli

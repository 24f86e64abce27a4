// Groups of options that several verbs take.
#pragma once

#include "command.h"
#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack::cli {

// The STORE argument, and the options for reaching it.
struct StoreArgument {
  std::string location;
  NetworkOptions network;

  void declare(Command& command);
  std::shared_ptr<Store> open(const Runtime& runtime) const { return open_store(location, network, runtime); }
};

// --step and --manifest. `--step latest` selects the head, as no option does, so only `is_given` shows it.
struct StepArgument {
  StepSelector selector;
  bool is_given = false;

  void declare(Command& command, const std::string& help = "The step (default: the head)");
};

void add_network_options(Command& command, NetworkOptions& network);
void add_trust_option(Command& command, std::optional<PublicKey>& trust);
void add_key_option(Command& command, std::optional<SigningKey>& key);
void add_origin_key_option(Command& command, std::optional<SigningKey>& key);
void add_single_writer_option(Command& command, bool& single_writer);
// --key, --trust and --single-writer.
void add_writer_options(Command& command, WriterOptions& writer);
void add_verify_option(Command& command, Verification& verification);
// --encoding, --compress and --bandwidth.
void add_encoding_options(Command& command, EncodingOptions& encoding);
void add_digest_option(Command& command, const std::string& help, std::optional<DigestScheme>& scheme);
// --exclude and --opaque.
void add_file_choice_options(Command& command, std::vector<std::string>& exclude, bool& skip_pruned);
void add_input_options(Command& command, InputOptions& input);

}  // namespace pulsepack::cli

// How a fake web server, S3 or GCS answers when nothing goes wrong.
#pragma once

#include "servers/loopback_server.h"
#include "store/memory_store.h"

namespace pulsepack::test {

enum class Service { http, s3, gcs };

// Every fake keeps its store at /bucket/run.
constexpr std::string_view kBucketPath = "/bucket";
constexpr std::string_view kStorePrefix = "run/";

// Lasting traits of a server.
struct Quirks {
  bool ignores_range = false;
  bool ignores_preconditions = false;
  bool gives_etags = true;
  bool forbids_listing = false;  // so an absent key gives 403
  bool allows_anonymous_reads = false;
  std::string region = "us-east-1";  // of S3
  std::string session_token;         // that S3 demands
  std::size_t listing_page_size = 1000;
};

// A refusal, unless the request's signature is right. Shares no signing code with the library.
std::optional<Reply> check_signature(Service service, const Quirks& quirks, const Request& request);

Reply answer(Service service, const Quirks& quirks, MemoryStore& objects, const Request& request);

Reply error_reply(int status, std::string_view code);

}  // namespace pulsepack::test

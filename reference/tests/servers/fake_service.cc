#include "servers/fake_service.h"

#include <fmt/core.h>

#include "base/sha256.h"
#include "store/object_rules.h"
#include "store/settings.h"
#include "store/url.h"

namespace pulsepack::test {
namespace {

// From the content, as on S3, unless that would be slow.
std::string etag_of(const MemoryStore::Object& object) {
  const ByteView source =
      object.bytes.size() <= 64 * kKiB ? ByteView(object.bytes) : bytes_of(object.version);
  return fmt::format("\"{}\"", sha256(source).hex().substr(0, 32));
}

Reply read_object(Service service, const Quirks& quirks, const MemoryStore& objects, const Request& request) {
  const auto object = objects.find(request.key);
  if (!object)
    return quirks.forbids_listing ? error_reply(403, "AccessDenied") : error_reply(404, "NoSuchKey");
  Reply reply;
  if (service == Service::gcs) reply.headers["x-goog-generation"] = object->version;
  if (quirks.gives_etags) {
    reply.headers["etag"] = etag_of(*object);
    if (request.header("if-none-match") == reply.headers["etag"]) return {304, reply.headers};
  }
  std::string_view body = text_of(object->bytes);
  if (const std::string range = request.header("range"); !range.empty() && !quirks.ignores_range) {
    const std::uint64_t first = std::stoull(range.substr(range.find('=') + 1));
    if (first >= body.size()) return error_reply(416, "InvalidRange");
    const std::uint64_t last = std::min<std::uint64_t>(
        parse_decimal(range.substr(range.find('-') + 1)).value_or(UINT64_MAX), body.size() - 1);
    reply.status = 206;
    reply.headers["content-range"] = fmt::format("bytes {}-{}/{}", first, last, body.size());
    body = body.substr(first, last - first + 1);
  }
  reply.body = body;
  return reply;
}

Reply write_object(Service service, const Quirks& quirks, MemoryStore& objects, const Request& request) {
  const bool is_gcs = service == Service::gcs;
  const std::string match = request.header(is_gcs ? "x-goog-if-generation-match" : "if-match");
  const bool must_be_absent = is_gcs ? match == "0" : request.header("if-none-match") == "*";
  if (quirks.ignores_preconditions || (match.empty() && !must_be_absent)) {
    objects.put(request.key, bytes_of(request.body));
    return {};
  }
  std::optional<ObjectVersion> expected;
  if (!must_be_absent) {
    const auto object = objects.find(request.key);
    if (!object && !is_gcs) return error_reply(404, "NoSuchKey");
    expected = object && match == (is_gcs ? object->version : etag_of(*object)) ? object->version : "stale";
  }
  return objects.compare_and_swap(request.key, bytes_of(request.body), expected)
             ? Reply{}
             : error_reply(412, "PreconditionFailed");
}

Reply list_objects(const Quirks& quirks, MemoryStore& objects, const Request& request) {
  const QueryParameters parameters = parse_query(request.query);
  std::map<std::string, std::string> query(parameters.begin(), parameters.end());
  if (quirks.forbids_listing || query["list-type"] != "2") return error_reply(403, "AccessDenied");
  std::string contents;
  std::string token;
  std::size_t count = 0;
  objects.list("", [&](const ListedObject& object) {
    const std::string name = std::string(kStorePrefix) + object.key;
    // Real tokens hold characters that must be encoded.
    const std::string position = "+/= " + name;
    if (!name.starts_with(query["prefix"]) || position < query["continuation-token"]) return;
    if (count == quirks.listing_page_size) token = position;
    if (count++ >= quirks.listing_page_size) return;
    contents += fmt::format("<Contents><Key>{}</Key><Size>{}</Size></Contents>", name, object.size);
  });
  return {.body = fmt::format("<?xml version=\"1.0\"?>\n<ListBucketResult>{}<IsTruncated>{}</IsTruncated>"
                              "<NextContinuationToken>{}</NextContinuationToken></ListBucketResult>",
                              contents, !token.empty(), token)};
}

}  // namespace

Reply error_reply(int status, std::string_view code) {
  return {.status = status, .body = fmt::format("<Error><Code>{}</Code></Error>", code)};
}

Reply answer(Service service, const Quirks& quirks, MemoryStore& objects, const Request& request) {
  const bool is_read = request.method == "GET" || request.method == "HEAD";
  if (service == Service::http && !is_read) return error_reply(405, "MethodNotAllowed");
  if (service != Service::http && request.path == kBucketPath) return list_objects(quirks, objects, request);
  if (!request.path.starts_with(fmt::format("{}/", kBucketPath))) return error_reply(404, "NoSuchBucket");
  if (!is_valid_key(request.key)) return error_reply(404, "NoSuchKey");
  if (is_read) return read_object(service, quirks, objects, request);
  if (request.method == "PUT") return write_object(service, quirks, objects, request);
  if (service == Service::gcs && !objects.find(request.key)) return error_reply(404, "NoSuchKey");
  objects.remove(request.key);
  return {.status = 204};
}

}  // namespace pulsepack::test

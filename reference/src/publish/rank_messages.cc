#include "publish/rank_messages.h"

#include "base/fail.h"
#include "format/limits.h"
#include "pipeline/replay_plan.h"

namespace pulsepack {
namespace {

// A list of plain values, or a string.
template <typename List>
void append_list(Bytes& to, const List& list) {
  append_le<std::uint64_t>(to, list.size());
  for (const auto& value : list) append_le(to, value);
}

template <typename List>
List take_list(ByteReader& reader) {
  List list;
  for (auto left = reader.take_le<std::uint64_t>(); left > 0; --left)
    list.push_back(reader.take_le<typename List::value_type>());
  return list;
}

void append_hop(Bytes& to, const Hop& hop) {
  append_list(to, hop.root.key);
  append_le(to, hop.root.size);
  append_le(to, hop.root.sha256);
  append_le(to, hop.target);
  append_le(to, hop.base.has_value());
  if (hop.base) append_le(to, *hop.base);
  append_le(to, hop.total_size);
}

Hop take_hop(ByteReader& reader) {
  Hop hop{{take_list<std::string>(reader), reader.take_le<std::uint64_t>(), reader.take_le<Digest>()},
          reader.take_le<Digest>()};
  if (reader.take_le<bool>()) hop.base = reader.take_le<Digest>();
  hop.total_size = reader.take_le<std::uint64_t>();
  return hop;
}

}  // namespace

Bytes encode_rank_order(const RankOrder& order) {
  Bytes bytes;
  append_le(bytes, order.kind);
  append_le(bytes, order.generation);
  append_le(bytes, order.step);
  append_le(bytes, order.manifest);
  append_le<std::uint64_t>(bytes, order.bucket.size());
  for (const auto& [name, value] : order.bucket) {
    append_list(bytes, name);
    append_list(bytes, value);
  }
  if (!order.base) return bytes;
  append_le(bytes, order.base->manifest);
  append_le(bytes, order.base->block_count);
  append_list(bytes, order.base->spans);
  for (const Hop& hop : order.base->path) append_hop(bytes, hop);
  return bytes;
}

RankOrder decode_rank_order(ByteView bytes) {
  ByteReader reader(bytes);
  RankOrder order{.kind = reader.take_le<RankOrder::Kind>(),
                  .generation = reader.take_le<std::uint64_t>(),
                  .step = reader.take_le<Step>(),
                  .manifest = reader.take_le<Digest>()};
  for (auto left = reader.take_le<std::uint64_t>(); left > 0; --left) {
    const auto name = take_list<std::string>(reader);
    order.bucket[name] = take_list<std::string>(reader);
  }
  if (reader.rest().empty()) return order;
  DeltaBase base{reader.take_le<Digest>(), reader.take_le<std::uint64_t>(), take_list<Spans>(reader)};
  while (!reader.rest().empty()) base.path.push_back(take_hop(reader));
  order.base = std::move(base);
  return order;
}

Bytes encode_rank_report(const RankReport& report) {
  Bytes bytes;
  append_le(bytes, false);
  append_le(bytes, report.tensors);
  append_list(bytes, report.blocks);
  append_le(bytes, report.elements);
  append(bytes, encode_edge({.block_count = limits::kBlocks, .packs = report.packs}));
  return bytes;
}

Bytes encode_rank_failure(const Error& error) {
  Bytes bytes;
  append_le(bytes, true);
  append_le(bytes, error.error_class());
  append_list(bytes, error.object());
  const auto* of_edge = dynamic_cast<const EdgeError*>(&error);
  append_list(bytes, of_edge != nullptr ? of_edge->edge() : "");
  append(bytes, bytes_of(error.what()));
  return bytes;
}

RankReport decode_rank_report(ByteView bytes, std::size_t rank) {
  ByteReader reader(bytes);
  if (reader.take_le<bool>()) {
    const auto error_class = reader.take_le<ErrorClass>();
    auto object = take_list<std::string>(reader);
    const auto edge = take_list<std::string>(reader);
    const Error error(error_class, fmt::format("rank {}: {}", rank, text_of(reader.rest())),
                      std::move(object));
    if (!edge.empty()) throw EdgeError(error, edge);
    throw Error(error);
  }
  RankReport report{reader.take_le<Digest>(), take_list<std::vector<RankReport::Block>>(reader),
                    reader.take_le<ElementCounts>()};
  const Bytes aligned(reader.rest().begin(), reader.rest().end());
  report.packs = decode_edge(aligned, ObjectKind::anchor).packs;
  return report;
}

Digest digest_of_shapes(const Layout& layout) {
  return digests_of(layout, std::vector<ItemDigest>(layout.items().size())).weights;
}

}  // namespace pulsepack

#include "publish/rank_messages.h"

#include "format/chain.h"
#include "format/flat.h"
#include "format/limits.h"
#include "pipeline/replay_plan.h"
#include "pulsepack/advice.h"
#include "rank_messages_generated.h"

namespace pulsepack {
namespace {

[[noreturn]] void fail_unknown_value() {
  fail(ErrorClass::malformed, "a rank's message has an unknown value; run one release on all ranks");
}

template <typename Enum>
Enum named_enum(std::uint8_t value) {
  if (name_of(Enum{value}) == "unknown") fail_unknown_value();
  return Enum{value};
}

FlatOffset<fb::RankBase> write_base(FlatBuilder& builder, const DeltaBase& base) {
  const auto spans = write_structs<fb::Span>(builder, base.spans);
  const auto path = write_tables(builder, base.path, [](FlatBuilder& to, const Hop& hop) {
    return fb::CreateRankHop(to, write_ref(to, hop.root), FlatHash(hop.target).get(),
                             FlatHash(hop.base).get(), hop.total_size);
  });
  return fb::CreateRankBase(builder, FlatHash(base.manifest).get(), base.block_count, spans, path);
}

DeltaBase read_base(FlatReader& reader, const fb::RankBase& flat) {
  const auto read_hop = [&](const fb::RankHop& hop) {
    return Hop{reader.ref(hop.root(), limits::kRootSize), FlatReader::digest(hop.target(), "target"),
               hop.base() != nullptr ? std::optional(FlatReader::digest(hop.base(), "base")) : std::nullopt,
               hop.total_size()};
  };
  DeltaBase base{FlatReader::digest(flat.manifest(), "manifest"), flat.block_count(),
                 reader.values<Span>(flat.spans()), reader.tables(flat.path(), read_hop)};
  check_spans(base.spans, limits::kBlocks, base.block_count);
  return base;
}

[[noreturn]] void throw_rank_failure(FlatReader& reader, const fb::RankFailure& flat, std::size_t rank) {
  const Hints hints = reader.tables(flat.hints(), [&](const fb::RankHint& hint) {
    return Hint(named_enum<Advice>(hint.advice()), reader.text(hint.subject(), "subject"));
  });
  const Error error =
      Error(named_enum<ErrorClass>(flat.error_class()),
            fmt::format("rank {}: {}", rank, flatbuffers::GetString(flat.message())), {},
            flat.cause() == 0 ? std::error_code() : std::error_code(flat.cause(), std::generic_category()))
          .with_origin(named_enum<ErrorOrigin>(flat.origin()), flatbuffers::GetString(flat.object()))
          .with_more_hints(hints);
  if (flat.edge() != nullptr) throw EdgeError(error, flat.edge()->str());
  throw Error(error);
}

}  // namespace

Bytes encode_rank_order(const RankOrder& order) {
  FlatBuilder builder;
  const auto base = order.base ? write_base(builder, *order.base) : 0;
  const auto settings = builder.CreateVector(encode_settings({.bucket = order.bucket}));
  const auto loan =
      order.loan ? builder.CreateVector(encode_edge({.block_count = limits::kBlocks, .loan = order.loan}))
                 : 0;
  return finish_flat({}, builder,
                     fb::CreateRankOrder(builder, static_cast<std::uint8_t>(order.kind), order.generation,
                                         number_of(order.step), base, FlatHash(order.manifest).get(),
                                         settings, static_cast<std::uint8_t>(order.scheme), loan));
}

RankOrder decode_rank_order(ByteView bytes) {
  FlatReader reader(bytes);
  const auto& flat = reader.root<fb::RankOrder>();
  RankOrder order{.kind = RankOrder::Kind{flat.kind()},
                  .generation = flat.generation(),
                  .step = Step{flat.step()},
                  .manifest = FlatReader::digest(flat.manifest(), "manifest"),
                  .bucket = decode_settings(reader.values<std::uint8_t>(flat.settings())).bucket,
                  .scheme = named_enum<DigestScheme>(flat.digest_scheme())};
  if (order.kind > RankOrder::Kind::keep) fail_unknown_value();
  if (flat.base() != nullptr) order.base = read_base(reader, *flat.base());
  if (flat.loan() != nullptr)
    order.loan = decode_edge(reader.values<std::uint8_t>(flat.loan()), ObjectKind::anchor).loan;
  return order;
}

Bytes encode_rank_report(const RankReport& report) {
  FlatBuilder builder;
  const auto blocks = write_structs<fb::RankBlock>(builder, report.blocks);
  const auto packs =
      builder.CreateVector(encode_edge({.block_count = limits::kBlocks, .packs = report.packs}));
  const auto borrowed = write_structs<fb::BorrowedBlock>(builder, report.borrowed);
  return finish_flat(
      {}, builder,
      fb::CreateRankReport(builder, {}, FlatHash(report.tensors).get(), blocks, report.elements.compared,
                           report.elements.changed, packs, borrowed));
}

Bytes encode_rank_failure(const Error& error) {
  FlatBuilder builder;
  const auto hints = write_tables(builder, error.hints(), [](FlatBuilder& to, const Hint& hint) {
    return fb::CreateRankHint(to, static_cast<std::uint8_t>(hint.advice), to.CreateString(hint.subject));
  });
  const auto message = builder.CreateString(error.what());
  const auto object = builder.CreateString(error.object());
  const auto* of_edge = dynamic_cast<const EdgeError*>(&error);
  const auto edge = of_edge != nullptr ? builder.CreateString(of_edge->edge()) : 0;
  const auto failure = fb::CreateRankFailure(builder, static_cast<std::uint8_t>(error.error_class()),
                                             static_cast<std::uint8_t>(error.origin()), message, object,
                                             error.cause().value(), hints, edge);
  return finish_flat({}, builder, fb::CreateRankReport(builder, failure));
}

RankReport decode_rank_report(ByteView bytes, std::size_t rank) {
  FlatReader reader(bytes);
  const auto& flat = reader.root<fb::RankReport>();
  if (flat.failure() != nullptr) throw_rank_failure(reader, *flat.failure(), rank);
  return {FlatReader::digest(flat.tensors(), "tensors"),
          reader.values<RankReport::Block>(flat.blocks()),
          {flat.compared_elements(), flat.changed_elements()},
          decode_edge(reader.values<std::uint8_t>(flat.packs()), ObjectKind::anchor).packs,
          reader.values<BorrowedBlock>(flat.borrowed())};
}

Digest digest_of_shapes(const Layout& layout) {
  return {
      digests_of(DigestScheme::sha256, layout, std::vector<ItemDigest>(layout.items().size())).weights.bytes};
}

}  // namespace pulsepack

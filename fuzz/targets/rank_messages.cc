// The input is an order or a report between ranks. What is accepted must encode to a message that is too.
#include "publish/rank_messages.h"

#include "harness.h"

namespace pulsepack::fuzz {
namespace {

void check_rank_order(ByteView input) {
  const Bytes order = encode_rank_order(decode_rank_order(input));
  require_success(
      [&] { require(encode_rank_order(decode_rank_order(order)) == order, "an order survives"); });
}

void fuzz_rank_messages(ByteView input) {
  refusal_of([&] { check_rank_order(input); });
  Bytes report;
  try {
    report = encode_rank_report(decode_rank_report(input, 0));
  } catch (const Error& error) {
    // A rank's failure carries that rank's own words, so the harness must not judge them.
    require(name_of(error.error_class()) != "unknown", "an error has a known class");
    return;
  }
  require_success(
      [&] { require(encode_rank_report(decode_rank_report(report, 0)) == report, "a report survives"); });
}

const Target kRankMessages("rank_messages", fuzz_rank_messages);

}  // namespace
}  // namespace pulsepack::fuzz

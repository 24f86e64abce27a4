#include "restore/store_reader.h"

#include "base/fail.h"
#include "base/runtime.h"

namespace pulsepack {
namespace {

// Looks the callback up at each notice, because resume() replaces the runtime.
ChainReader::Options with_notices_to(const Runtime& runtime, ChainReader::Options options) {
  options.on_notice = [&runtime](const Notice& notice) {
    notify(runtime, notice.kind, notice.text, notice.hints);
  };
  return options;
}

}  // namespace

StoreReader::StoreReader(std::shared_ptr<Store> opened, Runtime given, ChainReader::Options options,
                         OnOlderChain older)
    : store(std::move(opened)),
      runtime(std::move(given)),
      chain(Repository(store, runtime), with_notices_to(runtime, std::move(options))),
      on_older(older) {}

std::optional<Head> StoreReader::poll_head() {
  std::optional<Head> head;
  try {
    chain.with_chain(
        [&](const ChainView& view) {
          head = {view.head().step, view.head().manifest.sha256};
        },
        on_older);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::not_found) throw;
  }
  return head;
}

void StoreReader::with_step(const StepSelector& step,
                            const std::function<void(const ChainView&, const StepRecord&)>& work) {
  if (on_older == OnOlderChain::fail) return chain.with_step(step, work);
  bool has_run = false;
  const auto run = [&](const ChainView& view) {
    work(view, view.select(step));
    has_run = true;
  };
  chain.with_chain(run, on_older);
  if (!has_run) fail_older_chain();
}

void StoreReader::resume(std::shared_ptr<Store> opened, Runtime given) {
  store = std::move(opened);
  runtime = std::move(given);
  chain.continue_from(chain.last_seen(), Repository(store, runtime));
}

void fail_older_chain() {
  fail(ErrorClass::unavailable, "the store gave an older chain than before; try again");
}

}  // namespace pulsepack

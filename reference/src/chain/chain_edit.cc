#include "chain/chain_edit.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/sha256.h"
#include "base/thread_pool.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

constexpr std::ptrdiff_t kMostRecordsInRoot = 48;
constexpr std::ptrdiff_t kRecordsInPage = 32;
constexpr std::ptrdiff_t kRefsInPage = 16;

class RecordRewriter {
 public:
  RecordRewriter(const ChainView* view, const ChainEdit& edit, Attempt& attempt)
      : view_(view),
        edit_(edit),
        attempt_(attempt),
        moves_last_records_(view != nullptr && drops(view->head().serial)) {}

  // NOLINTNEXTLINE(misc-no-recursion): levels fall at each page, and are limited
  RecordList replace_in(const RecordList& records) {
    RecordList result;
    // Pruning leaves pages half empty. Their records are merged, so that the number of pages follows the
    // number of kept steps.
    std::vector<StepRecord> gathered;
    const auto flush = [&] {
      if (!gathered.empty()) result.pages.push_back(write_page({.steps = std::exchange(gathered, {})}, 0));
    };
    std::vector<ChainPageRef> changed = records.pages;
    std::erase_if(changed, [&](const ChainPageRef& ref) { return !changes(ref); });
    if (!changed.empty()) view_->prefetch(changed);
    for (const ChainPageRef& ref : records.pages) {
      if (!changes(ref)) {
        flush();
        result.pages.push_back(ref);
        continue;
      }
      superseded_.push_back(ref.page.key);
      const std::shared_ptr<const RecordList> page = view_->page(ref);
      const RecordList below = replace_in(*page);
      if (ref.level > 0) {
        flush();
        if (moves_last_records_ && drops(ref.bounds.last_serial)) {
          // What is left of the last page is filled up again. Otherwise each insert would leave one more.
          result.pages.insert(result.pages.end(), below.pages.begin(), below.pages.end());
        } else if (!below.empty()) {
          result.pages.push_back(write_page(below, ref.level));
        }
        continue;
      }
      if (gathered.empty() && below.steps.size() < page->steps.size())
        gathered = take_back_page(result.pages, std::ssize(below.steps));
      if (std::ssize(gathered) + std::ssize(below.steps) > kRecordsInPage) flush();
      gathered.insert(gathered.end(), below.steps.begin(), below.steps.end());
    }
    flush();
    for (const StepRecord& record : records.steps) {
      const auto change = edit_.replaced.find(record.serial);
      if (change == edit_.replaced.end()) {
        result.steps.push_back(record);
      } else if (change->second) {
        result.steps.push_back(*change->second);
      }
    }
    return result;
  }

  void spill(RecordList& root) {
    auto oldest = root.steps.begin();
    for (; root.steps.end() - oldest > kMostRecordsInRoot; oldest += kRecordsInPage) {
      root.pages.push_back(write_page({.steps = {oldest, oldest + kRecordsInPage}}, 0));
      fold(root.pages);
    }
    root.steps.erase(root.steps.begin(), oldest);
  }

  void store_new_pages() {
    ThreadPool(attempt_.repository().parallelism())
        .for_each(new_pages_.size(), [&](unsigned, std::uint64_t i) {
          attempt_.put(new_pages_[i].first, new_pages_[i].second);
        });
  }

  std::vector<std::string> take_superseded() { return std::move(superseded_); }

 private:
  bool drops(Serial serial) const {
    const auto change = edit_.replaced.find(serial);
    return change != edit_.replaced.end() && !change->second;
  }

  bool changes(const ChainPageRef& ref) const {
    const auto first = edit_.replaced.lower_bound(ref.bounds.first_serial);
    return first != edit_.replaced.end() && first->first <= ref.bounds.last_serial;
  }

  // If the last page has room for `more` records, removes it from `refs` and returns its records.
  std::vector<StepRecord> take_back_page(std::vector<ChainPageRef>& refs, std::ptrdiff_t more) {
    if (more == 0 || refs.empty() || refs.back().level != 0) return {};
    if (!new_pages_.empty() && new_pages_.back().first == refs.back().page.key) return {};
    std::vector<StepRecord> records = view_->page(refs.back())->steps;
    if (std::ssize(records) + more > kRecordsInPage) return {};
    superseded_.push_back(refs.back().page.key);
    refs.pop_back();
    return records;
  }

  void fold(std::vector<ChainPageRef>& refs) {
    while (std::ssize(refs) >= kRefsInPage) {
      const std::uint8_t level = refs.back().level;
      const auto first = refs.end() - kRefsInPage;
      if (!std::all_of(first, refs.end(), [&](const ChainPageRef& ref) { return ref.level == level; }))
        return;
      *first = write_page({.pages = {first, refs.end()}}, level + 1);
      refs.erase(first + 1, refs.end());
    }
  }

  ChainPageRef write_page(const RecordList& records, std::uint8_t level) {
    Bytes object = encode_chain_page(records);
    if (object.size() > limits::kPageSize)
      fail(ErrorClass::limit, "a chain page would be larger than {} bytes", limits::kPageSize);
    // A page that readers would refuse must never be committed.
    decode_chain_page(object, {features::kOrigin});
    ObjectRef ref{attempt_.new_key({ObjectKind::chain_page}), object.size(), sha256(object)};
    new_pages_.emplace_back(ref.key, std::move(object));
    return {std::move(ref), level, records.bounds()};
  }

  const ChainView* view_;
  const ChainEdit& edit_;
  Attempt& attempt_;
  const bool moves_last_records_;  // as an insert does
  std::vector<std::pair<std::string, Bytes>> new_pages_;
  std::vector<std::string> superseded_;
};

}  // namespace

void ChainEdit::replace(StepRecord record) {
  if (!record.abandoned && record.has_anchor())
    chain.last_anchor_serial = std::max(chain.last_anchor_serial, record.serial);
  replaced[record.serial] = std::move(record);
}

void ChainEdit::add_edge(const ChainView& current, const StepRecord* base, const StepRecord& target,
                         const EdgeRecord& built_edge, const EdgeRecord* old) {
  // An anchor stays valid when its step loses files.
  const auto as_built = [&](const StepRecord& built) {
    std::optional<StepRecord> record = current.find_again(built.serial, built.manifest.sha256);
    if (!record || (base != nullptr && record->dropped_files != built.dropped_files))
      fail(ErrorClass::conflict, "step {} was pruned meanwhile", number_of(built.step));
    return std::move(*record);
  };
  // An insert gives steps new serials.
  EdgeRecord edge = built_edge;
  if (base != nullptr) edge.base = as_built(*base).serial;
  StepRecord record = as_built(target);
  if (const auto edited = replaced.find(record.serial); edited != replaced.end())
    record = edited->second.value();
  if (old != nullptr)
    std::erase_if(record.edges, [&](const EdgeRecord& kept) { return kept.root == old->root; });
  if (old == nullptr && std::ranges::find(record.edges, edge.base, &EdgeRecord::base) != record.edges.end()) {
    fail(ErrorClass::conflict, "another writer has given step {} that {} already", number_of(record.step),
         edge.is_anchor() ? "anchor" : "delta");
  }
  record.edges.push_back(edge);
  replace(std::move(record));
}

std::vector<std::string> rewrite_records(const ChainView* view, ChainEdit& edit, Attempt& attempt) {
  RecordRewriter rewriter(view, edit, attempt);
  RecordList records = rewriter.replace_in(edit.chain.records);
  records.steps.insert(records.steps.end(), edit.appended.begin(), edit.appended.end());
  rewriter.spill(records);
  rewriter.store_new_pages();
  edit.chain.records = std::move(records);
  return rewriter.take_superseded();
}

}  // namespace pulsepack

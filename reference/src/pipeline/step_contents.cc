#include "pipeline/step_contents.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "format/layout_pages.h"
#include "format/limits.h"
#include "repository/repository.h"

namespace pulsepack {
namespace {

// Later steps can share a stored page, while an inlined page saves readers a request. So layout pages, which
// rarely change, are stored, and a single digest page, which always changes, is inlined.
constexpr std::size_t kLargestInlinedPage = kKiB;

// Reads the pages of a manifest in order, and fetches those of all three kinds side by side.
class PageReader {
 public:
  PageReader(const Repository& repository, StepContents& contents, const StepContents* known)
      : repository_(repository), contents_(contents), known_(known) {}

  void read() {
    plan_layout();
    plan_digests();
    const auto stored =
        std::ranges::count_if(tasks_, [](const Task& it) { return it.page && it.page->stored; });
    ThreadPool downloads(std::min<std::uint64_t>(repository_.parallelism(), stored));
    std::vector<Bytes> slots(downloads.window());
    const auto fetch = [&](unsigned, std::uint64_t i) {
      const Page* page = tasks_[i].page;
      if (page != nullptr && page->stored) slots[i % slots.size()] = repository_.fetch_object(*page->stored);
    };
    downloads.for_each_ordered(tasks_.size(), fetch, [&](std::uint64_t i) {
      const auto& [page, take] = tasks_[i];
      if (page == nullptr) return take({});
      if (!page->stored) return take(page->inlined);
      with_error_context(page->stored->key,
                         std::bind_front(take, std::exchange(slots[i % slots.size()], {})));
    });
  }

 private:
  struct Task {
    const Page* page = nullptr;  // null if it needs none
    std::function<void(ByteView)> take;
  };

  void plan_layout() {
    const Manifest& manifest = contents_.manifest;
    const bool same_files = known_ != nullptr && known_->manifest.file_pages == manifest.file_pages &&
                            known_->manifest.has_segments == manifest.has_segments;
    const bool same_tensors = known_ != nullptr && known_->manifest.tensor_pages == manifest.tensor_pages;
    if (same_files && same_tensors) {
      contents_.layout = known_->layout;
      return;
    }
    if (same_files) {
      files_ = known_->layout->files();
    } else {
      for (const Page& page : manifest.file_pages)
        tasks_.push_back(
            {&page, [&](ByteView object) { decode_page(object, files_, manifest.has_segments); }});
    }
    if (same_tensors) {
      tensors_ = known_->layout->tensors();
    } else {
      for (const Page& page : manifest.tensor_pages)
        tasks_.push_back({&page, [this](ByteView object) { decode_page(object, tensors_); }});
    }
    tasks_.push_back({nullptr, [this](ByteView) {
                        contents_.layout =
                            std::make_shared<const Layout>(std::move(files_), std::move(tensors_));
                      }});
  }

  void plan_digests() {
    const std::vector<Page>& pages = contents_.manifest.digest_pages;
    std::vector<ItemDigest>& items = contents_.items;
    for (std::size_t i = 0; i < pages.size(); ++i) {
      if (known_ != nullptr && i < known_->page_ends.size() && known_->manifest.digest_pages[i] == pages[i]) {
        const std::span same(known_->items.data() + (i == 0 ? 0 : known_->page_ends[i - 1]),
                             known_->items.data() + known_->page_ends[i]);
        tasks_.push_back(
            {nullptr, [&items, same](ByteView) { items.insert(items.end(), same.begin(), same.end()); }});
      } else {
        tasks_.push_back({&pages[i], [&items](ByteView object) { decode_page(object, items); }});
      }
      tasks_.push_back({nullptr, [this](ByteView) { end_digest_page(); }});
    }
  }

  void end_digest_page() {
    contents_.page_ends.push_back(contents_.items.size());
    if (contents_.items.size() > contents_.layout->items().size())
      fail(ErrorClass::malformed, "it has more digests than files and tensors");
  }

  const Repository& repository_;
  StepContents& contents_;
  const StepContents* known_;
  std::vector<Task> tasks_;
  std::vector<FileEntry> files_;
  std::vector<TensorEntry> tensors_;
};

}  // namespace

Manifest fetch_manifest(const Repository& repository, const RunId& run, const StepRecord& record) {
  return with_error_context(record.manifest.key, [&] {
    Manifest manifest = decode_manifest(repository.fetch_object(record.manifest));
    if (manifest.run != run || manifest.step != record.step) {
      fail(ErrorClass::malformed, "it belongs to another run or step than the chain says");
    }
    return manifest;
  });
}

StepContents fetch_contents(const Repository& repository, const RunId& run, const StepRecord& record,
                            const StepContents* known) {
  if (known != nullptr && known->ref == record.manifest) return *known;
  return with_error_context(record.manifest.key, [&] {
    StepContents contents{record.manifest, fetch_manifest(repository, run, record)};
    PageReader(repository, contents, known).read();
    if (contents.items.size() != contents.layout->items().size() ||
        contents.manifest.size != contents.layout->total_size()) {
      fail(ErrorClass::malformed, "its size or its number of digests does not fit its files and tensors");
    }
    if (digests_of(contents.scheme(), *contents.layout, contents.items) != contents.manifest.digests) {
      fail(ErrorClass::mismatch, "its digests do not follow from its pages");
    }
    return contents;
  });
}

StepContents write_contents(Attempt& attempt, Manifest manifest, std::shared_ptr<const Layout> layout,
                            std::vector<ItemDigest> items, const StepContents* parent) {
  std::vector<std::pair<std::string, Bytes>> uploads;
  std::vector<ObjectRef> reusable =
      parent != nullptr ? parent->manifest.stored_pages() : std::vector<ObjectRef>();
  const auto place = [&](std::vector<Bytes> objects, ObjectKind kind, std::size_t largest_inlined) {
    std::vector<Page> pages;
    for (Bytes& object : objects) {
      if (object.size() <= largest_inlined) {
        pages.push_back({.inlined = std::move(object)});
        continue;
      }
      const Digest hash = sha256(object);
      auto same = std::ranges::find(reusable, hash, &ObjectRef::sha256);
      if (same == reusable.end()) {
        same = reusable.insert(same, {attempt.new_key({kind, manifest.step}), object.size(), hash});
        uploads.emplace_back(same->key, std::move(object));
      }
      pages.push_back({.stored = *same});
    }
    return pages;
  };
  manifest.file_pages = place(encode_file_pages(layout->files()), ObjectKind::file_page, kLargestInlinedPage);
  manifest.tensor_pages =
      place(encode_tensor_pages(layout->tensors()), ObjectKind::tensor_page, kLargestInlinedPage);
  const std::size_t page_entries = digests_in_a_page(items.size());
  manifest.digest_pages = place(encode_digest_pages(items, page_entries), ObjectKind::digest_page,
                                items.size() <= page_entries ? SIZE_MAX : kLargestInlinedPage);
  ThreadPool(attempt.repository().parallelism()).for_each(uploads.size(), [&](unsigned, std::uint64_t i) {
    attempt.put(uploads[i].first, uploads[i].second);
  });
  std::vector<std::size_t> page_ends;
  for (std::size_t end = 0; end < items.size();)
    page_ends.push_back(end = std::min(end + page_entries, items.size()));
  manifest.digests = digests_of(manifest.digest_scheme, *layout, items);
  manifest.size = layout->total_size();
  manifest.has_segments = layout->has_segments();
  manifest.keeps_spares = true;
  if (parent != nullptr) manifest.parent = parent->ref.sha256;
  ObjectRef ref = attempt.put_new({ObjectKind::manifest, manifest.step}, encode_manifest(manifest));
  return {std::move(ref), std::move(manifest), std::move(layout), std::move(items), std::move(page_ends)};
}

std::uint64_t size_added_by(const StepContents& contents, const Attempt& attempt) {
  std::map<std::string, std::uint64_t> added{{contents.ref.key, contents.ref.size}};
  for (const ObjectRef& page : contents.manifest.stored_pages()) {
    if (generation_of_key(page.key) == attempt.generation()) added[page.key] = page.size;
  }
  std::uint64_t total = 0;
  for (const auto& [key, size] : added) total += size;
  return total;
}

void check_layout_size(const Layout& layout) {
  std::uint64_t size = 0;
  const auto add = [&](const std::vector<Bytes>& pages) {
    for (const Bytes& page : pages) size += page.size();
  };
  add(encode_file_pages(layout.files()));
  add(encode_tensor_pages(layout.tensors()));
  add(encode_digest_pages(std::vector<ItemDigest>(layout.items().size())));
  if (size > limits::kLayoutSize) {
    fail(ErrorClass::limit, "the names, shapes and digests of the checkpoint take more than {} bytes",
         limits::kLayoutSize);
  }
}

std::string describe_dropped_files(const Layout& layout, const StepRecord& record) {
  const std::uint64_t count = record.dropped_file_count();
  return quote(layout.files().at(record.dropped_files.front().first).path) +
         (count > 1 ? fmt::format(" and {} more", count - 1) : "");
}

ItemSet kept_items(const Layout& layout, const StepRecord& record) {
  std::vector<bool> kept_files(layout.files().size(), true);
  for (const FileRange& range : record.dropped_files) {
    if (std::uint64_t{range.first} + range.count > kept_files.size()) {
      fail(ErrorClass::malformed, "the chain drops a file that step {} does not have",
           number_of(record.step));
    }
    std::fill_n(kept_files.begin() + range.first, range.count, false);
  }
  ItemSet kept;
  for (const Item& item : layout.items()) kept.push_back(kept_files[item.file]);
  return kept;
}

void check_plain_hashes(const StepContents& contents, const DigestTable& found) {
  for (const auto& [number, hash] : found.plain_hashes()) {
    const FileEntry& file = contents.layout->files()[number];
    if (hash == file.plain_hash) continue;
    throw blamed_on(
        contents.ref.key,
        Error(ErrorClass::mismatch, fmt::format("it states a false hash for {}, so step {} does not have its "
                                                "checkpoint digest; its publisher is at fault",
                                                quote(file.path), number_of(contents.manifest.step))));
  }
}

std::optional<std::size_t> first_wrong_item(const StepContents& contents, const DigestTable& found,
                                            Verification verification) {
  for (std::size_t i = 0; i < contents.items.size(); ++i) {
    const Item& item = contents.layout->items()[i];
    const ItemDigest& expected = contents.items[i];
    if (verification == Verification::digest
            ? found.item_digest(item).value_or(expected) != expected
            : found.item_checksum(item).value_or(expected.checksum) != expected.checksum) {
      return i;
    }
  }
  check_plain_hashes(contents, found);
  return std::nullopt;
}

CheckedDigests checked_digests(const StepContents& contents, const ItemSet& items,
                               Verification verification) {
  CheckedDigests checked;
  if (verification != Verification::digest) return checked;
  const auto first_left_out = std::find(items.begin(), items.end(), false);
  if (first_left_out - items.begin() >= std::ssize(contents.layout->tensors()))
    checked.weights = contents.manifest.digests.weights;
  if (first_left_out == items.end()) checked.checkpoint = contents.manifest.digests.checkpoint;
  return checked;
}

std::string describe_mismatch(const StepContents& contents, std::size_t item) {
  return fmt::format("{} does not match the manifest of step {}", contents.layout->describe(item),
                     number_of(contents.manifest.step));
}

void require_kept(const Layout& layout, const StepRecord& record, const ItemSet& wanted, const Hints& hints) {
  const ItemSet kept = kept_items(layout, record);
  std::set<std::uint32_t> lost;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] && !kept[i]) lost.insert(layout.items()[i].file);
  }
  if (lost.empty()) return;
  std::vector<std::string> paths;
  for (const std::uint32_t file : lost) paths.push_back(layout.files()[file].path);
  fail(ErrorClass::pruned, hints, "{} {} pruned from step {}", list_some(paths, 5),
       lost.size() == 1 ? "was" : "were", number_of(record.step));
}

}  // namespace pulsepack

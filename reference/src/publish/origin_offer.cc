#include "publish/origin_offer.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "checkpoint/file_names.h"
#include "checkpoint/safetensors.h"
#include "format/limits.h"
#include "kernels/checksum.h"
#include "repository/origin_stores.h"
#include "repository/parallel.h"

namespace pulsepack {
namespace {

// A fork holds its own config and headers, so that any local copy of the weights can replace a lost origin.
constexpr std::uint64_t kSmallestBorrowedFile = kMiB;

bool is_worth_offering(const Layout& origin, std::size_t origin_item, const Layout& target,
                       std::size_t item) {
  if (item < target.tensors().size())
    return origin.tensors()[origin_item].dtype == target.tensors()[item].dtype;
  const FileEntry& file = target.files()[target.items()[item].file];
  return file.kind == FileKind::opaque &&
         (file.own_size >= kSmallestBorrowedFile || has_tensor_format(file.path));
}

// Their positions are the origin's block numbers.
std::vector<BorrowedBlock> matching_blocks(const Layout& origin, const ItemSet& kept, const Layout& target) {
  std::vector<BorrowedBlock> blocks;
  for (const Span& span : match_blocks(origin, kept, target)) {
    for (std::uint64_t i = 0; i < span.count && blocks.size() < limits::kBorrowedBlocks; ++i) {
      const BlockPlace place = target.place_of(span.first + i);
      if (is_worth_offering(origin, origin.place_of(span.base_first + i).item, target, place.item))
        blocks.push_back({static_cast<std::uint32_t>(span.first + i), static_cast<std::uint32_t>(place.size),
                          span.base_first + i});
    }
  }
  return blocks;
}

Bytes fetch_start(const Repository& hub, const HubFile& file, std::uint64_t size) {
  Bytes bytes;
  if (size = std::min(size, file.size); size != 0)
    hub.get_range(file.path, {0, size}, [&](ByteView piece) { append(bytes, piece); });
  return bytes;
}

// With paths from the name's folder on. `files` ascend by path.
Layout layout_on_hub(const Repository& hub, const HubName& name, const std::vector<HubFile>& files,
                     const Runtime& runtime) {
  std::vector<FileEntry> entries(files.size());
  std::vector<TensorEntry> tensors;
  std::mutex mutex;
  for_each_in_parallel(hub, files, runtime, [&](const HubFile& file) {
    const auto number = static_cast<std::uint32_t>(&file - files.data());
    FileEntry& entry = entries[number] = {file.path.substr(name.folder.size()), FileKind::opaque, file.size};
    if (!is_safetensors_name(file.path)) return;
    std::vector<TensorEntry> found = with_error_context(file.path, [&] {
      entry.kind = FileKind::safetensors;
      entry.own_size = safetensors_header_size(fetch_start(hub, file, kSafetensorsLengthSize), file.size);
      return parse_safetensors_header(fetch_start(hub, file, entry.own_size), file.size);
    });
    const std::scoped_lock lock(mutex);
    for (TensorEntry& tensor : found) tensors.emplace_back(std::move(tensor)).file = number;
  });
  return Layout::from_unsorted(std::move(entries), std::move(tensors));
}

// People edit cached files through their links. A fork that borrowed such bytes could be read nowhere else.
void hash_local_blocks(const fs::path& path, const HubFile& listed, std::uint64_t start,
                       std::span<BorrowedBlock* const> blocks, const Runtime& runtime) {
  if (!listed.sha256 || !is_present(path)) return;
  const File file = File::open(path);
  const FileStatus before = file.status();
  std::vector<BorrowedBlock> hashed;
  if (is_copy_of(listed, file, runtime)) {
    Bytes bytes;
    for (const BorrowedBlock* block : blocks) {
      throw_if_cancelled(runtime);
      bytes.resize(block->size);
      file.read_at(block->position - start, bytes);
      hashed.push_back({block->block, block->size, block->position, xxh3_of(bytes).checksum, sha256(bytes)});
    }
  }
  if (hashed.empty() || file.status() != before) {
    return notify(runtime, NoticeKind::fallback,
                  fmt::format("{} is not as the hub has it, so it is not used", quote(path.native())));
  }
  for (std::size_t i = 0; i < blocks.size(); ++i) *blocks[i] = hashed[i];
}

}  // namespace

Loan offer_of_step(Origin origin, const StoredStep& step, const Layout& target) {
  return {std::move(origin), {}, matching_blocks(*step.contents.layout, step.kept(), target)};
}

HubListing list_model_on_hub(const HubName& name, const Repository& fork, const Runtime& runtime) {
  HubListing listing = list_hub_folder(name, fork.origin_route().network, runtime);
  std::erase_if(listing.files, [&](const HubFile& file) { return !file.path.starts_with(name.folder); });
  if (std::ranges::none_of(listing.files, has_tensor_format, &HubFile::path)) {
    fail(ErrorClass::not_found, "{}{} has no weights in its folder {}", kHubScheme, name.repository,
         quote("/" + name.folder));
  }
  return listing;
}

Loan offer_of_hub(const HubName& name, const HubListing& listing, const Repository& fork,
                  const Layout& target, Workers& workers) {
  const Runtime& runtime = workers.runtime();
  const std::string& commit = listing.commit;
  std::vector<HubFile> files = listing.files;
  std::erase_if(files, [&](const HubFile& file) {
    return !is_safetensors_name(file.path) && !target.find_file(file.path.substr(name.folder.size()));
  });
  std::ranges::sort(files, {}, &HubFile::path);
  Layout layout;
  try {
    layout = layout_on_hub(fork.open_on_hub(name.repository, commit), name, files, runtime);
  } catch (const Error& error) {
    // As `bad_checkpoint`, it would blame what is being published.
    if (error.error_class() != ErrorClass::bad_checkpoint) throw;
    fail(ErrorClass::unavailable, "the hub gives no valid weights for {}{}: {}", kHubScheme, name.repository,
         error.what());
  }
  Loan loan{{std::string(kHubScheme) + name.repository, commit},
            {},
            matching_blocks(layout, all_items(layout), target)};

  struct UsedFile {
    const HubFile* listed = nullptr;
    std::uint64_t start = 0;
    std::vector<BorrowedBlock*> blocks;
  };
  std::vector<UsedFile> used(files.size());
  for (BorrowedBlock& block : loan.blocks) {
    const BlockPlace place = layout.place_of(block.position);
    used[place.file].listed = &files[place.file];
    used[place.file].blocks.push_back(&block);
    block.position = place.file_offset;
  }
  std::erase_if(used, [](const UsedFile& file) { return file.blocks.empty(); });
  std::uint64_t start = 0;
  for (UsedFile& file : used) {
    loan.files.push_back({file.listed->path, file.listed->size});
    for (BorrowedBlock* block : file.blocks) block->position += start;
    file.start = std::exchange(start, start + file.listed->size);
  }
  std::vector<fs::path> folders{hub_cache_folder(name.repository, commit) / name.folder};
  std::ranges::copy(given_origins(fork), std::back_inserter(folders));
  for_each_in_parallel(workers.pool(), used, runtime, [&](const UsedFile& file) {
    for (const fs::path& folder : folders) {
      if (file.blocks.front()->is_hashed()) break;
      hash_local_blocks(folder / file.listed->path.substr(name.folder.size()), *file.listed, file.start,
                        file.blocks, runtime);
    }
  });
  return loan;
}

}  // namespace pulsepack

// The pages that list a checkpoint's files, tensors and item digests (spec/manifest.md).
#pragma once

#include <vector>

#include "format/digest.h"
#include "format/layout.h"

namespace pulsepack {

std::vector<Bytes> encode_file_pages(std::span<const FileEntry> files);
std::vector<Bytes> encode_tensor_pages(std::span<const TensorEntry> tensors);

inline constexpr std::size_t kMostDigestsInPage = divide_up(2 * kMiB, sizeof(ItemDigest));
// Many digests are cut into small pages, so that a step which changes a few tensors shares most of them.
std::size_t digests_in_a_page(std::size_t items);
std::vector<Bytes> encode_digest_pages(std::span<const ItemDigest> items,
                                       std::size_t page_entries = kMostDigestsInPage);

// Each adds one page's entries to those of the pages before it.
void decode_page(ByteView object, std::vector<FileEntry>& files, bool has_segments = false);
// A file page of a delta file, in which plain hashes mean nothing.
void decode_delta_page(ByteView object, std::vector<FileEntry>& files, bool has_segments);
void decode_page(ByteView object, std::vector<TensorEntry>& tensors);
void decode_page(ByteView object, std::vector<ItemDigest>& items);

}  // namespace pulsepack

// The pages that list a checkpoint's files, tensors and item digests (spec/manifest.md).
#pragma once

#include <vector>

#include "format/digest.h"
#include "format/layout.h"

namespace pulsepack {

std::vector<Bytes> encode_file_pages(std::span<const FileEntry> files);
std::vector<Bytes> encode_tensor_pages(std::span<const TensorEntry> tensors);
std::vector<Bytes> encode_digest_pages(std::span<const ItemDigest> items);

// Each adds one page's entries to those of the pages before it.
void decode_page(ByteView object, std::vector<FileEntry>& files);
void decode_page(ByteView object, std::vector<TensorEntry>& tensors);
void decode_page(ByteView object, std::vector<ItemDigest>& items);

}  // namespace pulsepack

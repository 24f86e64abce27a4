// The limits of spec/limits.md.
#pragma once

#include "base/bytes.h"

namespace pulsepack::limits {

inline constexpr std::uint64_t kCheckpointSize = std::uint64_t{1} << 46;
inline constexpr std::uint64_t kFiles = 1 << 20;
inline constexpr std::uint64_t kTensors = 1 << 22;
inline constexpr std::uint64_t kBlocks = 1 << 27;
inline constexpr std::uint64_t kSegments = 1 << 16;  // of one file
inline constexpr std::uint64_t kPathSize = 1024;
inline constexpr std::uint64_t kPathComponentSize = 255;
inline constexpr std::uint64_t kPathDepth = 32;
inline constexpr std::uint64_t kTensorNameSize = 1024;
inline constexpr std::uint64_t kDtypeSize = 32;
inline constexpr std::uint64_t kDimensions = 32;
inline constexpr std::uint64_t kSafetensorsHeaderSize = 100'000'000;
inline constexpr std::uint64_t kLayoutSize = 512 * kMiB;  // a manifest's pages together
inline constexpr std::uint64_t kMetadataSize = kMiB;      // a manifest's keys and values together
inline constexpr std::uint64_t kMetadataEntries = 1024;

inline constexpr std::uint64_t kKeySize = 200;
inline constexpr std::uint64_t kChainSize = kMiB;
inline constexpr std::uint64_t kPageSize = 4 * kMiB;
inline constexpr std::uint64_t kRootSize = 64 * kMiB;  // a manifest, an anchor or a delta
inline constexpr std::uint64_t kPackSize = 128 * kMiB;
inline constexpr std::uint64_t kChunkSize = 4 * kMiB;
inline constexpr std::uint64_t kFrameSize = 8 * kMiB;
inline constexpr std::uint64_t kChainPageLevel = 8;
inline constexpr std::uint64_t kRoundSize = 4 * kMiB;
inline constexpr std::uint64_t kTrainers = 1 << 16;
inline constexpr std::uint64_t kSigningKeys = 256;
inline constexpr std::uint64_t kFeatures = 64;
inline constexpr std::uint64_t kTags = 4096;
inline constexpr std::uint64_t kExclusions = 4096;
inline constexpr std::uint64_t kBorrowedBlocks = 1 << 20;  // of one anchor
inline constexpr std::uint64_t kOriginFiles = 1 << 16;
inline constexpr std::uint64_t kOriginDepth = 8;
inline constexpr std::uint64_t kTagSize = 128;
inline constexpr std::uint64_t kNumber = (std::uint64_t{1} << 63) - 1;  // steps, serials, generations

}  // namespace pulsepack::limits

#include "codec/plane_coder.h"

#include "base/fail.h"

namespace pulsepack {
namespace {

constexpr unsigned kRotatedFlag = 4;
constexpr unsigned kMaxPlanes = 8;

}  // namespace

void PlaneWriter::put(ByteView elements, PlaneFormat format, Texture texture, Bytes& to,
                      std::size_t give_up_past) {
  const auto log_width = static_cast<unsigned>(std::countr_zero(format.width));
  to.push_back(static_cast<std::uint8_t>(log_width | (format.rotated ? kRotatedFlag : 0)));
  if (format.width == 1 && !format.rotated) return sections_.put(elements, texture, to);

  const std::size_t count = elements.size() / format.width;
  const MutableByteView scratch = planes_.take(elements.size());
  std::array<std::uint8_t*, kMaxPlanes> planes{};
  for (unsigned j = 0; j < format.width; ++j) planes[j] = &scratch[j * count];
  kernels().split_planes(elements, format, planes.data());
  for (unsigned j = 0; j < format.width && to.size() <= give_up_past; ++j)
    sections_.put({planes[j], count}, texture, to);
}

PlaneFormat take_plane_format(ByteReader& from) {
  const unsigned byte = from.take_le<std::uint8_t>();
  if (byte >> 3 != 0) fail(ErrorClass::malformed, "a plane group sets reserved bits");
  return {1U << (byte & 3), (byte & kRotatedFlag) != 0};
}

void PlaneReader::take(ByteReader& from, PlaneFormat format, MutableByteView elements) {
  const std::size_t count = elements.size() / format.width;
  const MutableByteView scratch = planes_.take(elements.size());
  std::array<const std::uint8_t*, kMaxPlanes> planes{};
  for (unsigned j = 0; j < format.width; ++j) {
    planes[j] = sections_.take(from, scratch.subspan(j * count, count)).data();
  }
  kernels().join_planes(planes.data(), format, elements);
}

}  // namespace pulsepack

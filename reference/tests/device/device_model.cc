#include "device/device_model.h"

#include "codec/block.h"
#include "kernels/elements.h"

namespace pulsepack::test {

TwinTensor draw_tensor(const std::string& dtype, std::uint64_t elements, Random& random) {
  const Dtype& type = *find_dtype(dtype);
  if (type.bits < 8) elements = divide_up(elements, 4) * 4;
  TwinTensor tensor{dtype, elements, random() % 2 == 0 ? random() % 16 : 0,
                    random_bytes(elements * type.bits / 8, random())};
  const ElementFormat format = type.format.width == 1 && type.format.exponent_bits == 0 && random() % 2 == 0
                                   ? find_dtype("BF16")->format
                                   : type.format;
  if (format.exponent_bits == 0) return tensor;
  with_element_type(format.width, [&]<typename T>(T) {
    const std::uint64_t mask = (std::uint64_t{1} << format.exponent_bits) - 1;
    std::uint8_t* const bytes = tensor.bytes.data();
    for (std::size_t at = 0, size = tensor.bytes.size(); at + sizeof(T) <= size; at += sizeof(T)) {
      if (at % 1009 == 0) continue;
      const std::uint64_t bits = load_le<T>(bytes + at);
      const std::uint64_t exponent = mask / 2 - __builtin_ctzll(bits >> format.exponent_shift | 1 << 7);
      store_le(bytes + at,
               static_cast<T>((bits & ~(mask << format.exponent_shift)) | exponent << format.exponent_shift));
    }
  });
  return tensor;
}

DeviceModel::DeviceModel(Device& device, std::vector<TwinTensor> tensors) : tensors_(std::move(tensors)) {
  for (const TwinTensor& tensor : tensors_) copies_.emplace_back(device, tensor.bytes, tensor.misalignment);
}

TensorViews DeviceModel::on_host() {
  TensorViews views;
  for (TwinTensor& tensor : tensors_) {
    views.push_back({"t" + std::to_string(views.size()),
                     tensor.dtype,
                     {tensor.elements},
                     tensor.bytes.data(),
                     tensor.bytes.size(),
                     true});
  }
  return views;
}

TensorViews DeviceModel::on_device() {
  TensorViews views = on_host();
  for (std::size_t i = 0; i < views.size(); ++i) views[i] = copies_[i].view(views[i]);
  return views;
}

void DeviceModel::change(std::size_t tensor, double share, Random& random) {
  if (share == 0) return;
  Bytes& bytes = tensors_[tensor].bytes;
  const unsigned width = find_dtype(tensors_[tensor].dtype)->format.width;
  // Whole steps of a higher bit give the residual encoding a shift, and survive a cast.
  const unsigned shift = random() % 2 == 0 ? 0 : 4 * width;
  const auto longest_gap = static_cast<std::uint64_t>(2 / share) - 1;
  with_element_type(width, [&]<typename T>(T) {
    for (std::size_t i = random() % longest_gap; i < bytes.size() / width; i += 1 + random() % longest_gap) {
      const std::uint64_t drawn = random();
      const std::uint64_t step = drawn % 32 == 0 ? drawn >> 8 : 1 - (drawn & 2);
      set_element(bytes, i, static_cast<T>(element_at<T>(bytes, i) + (step << shift)));
    }
  });
  copies_[tensor].set(bytes);
}

void DeviceModel::change(double share, Random& random) {
  for (std::size_t i = 0; i < tensors_.size(); ++i) change(i, share, random);
}

std::vector<Bytes> DeviceModel::host_bytes() const {
  std::vector<Bytes> all;
  for (const TwinTensor& tensor : tensors_) all.push_back(tensor.bytes);
  return all;
}

std::vector<Bytes> DeviceModel::device_bytes() const {
  std::vector<Bytes> all;
  for (const DeviceCopy& copy : copies_) all.push_back(copy.get());
  return all;
}

Runtime noting_runtime(std::vector<std::string>& notices) {
  return {.threads = 3, .on_notice = [&notices](const Notice& notice) {
            if (notice.kind == NoticeKind::fallback) notices.push_back(notice.text);
          }};
}

namespace {

Runtime repeatable_runtime(std::vector<std::string>& notices, Random& random) {
  Runtime runtime = noting_runtime(notices);
  runtime.random = [&random](MutableByteView out) {
    std::ranges::copy(random_bytes(out.size(), random()), out.begin());
  };
  runtime.unix_time = [] { return 1; };
  return runtime;
}

}  // namespace

RepeatablePublisher::RepeatablePublisher(Encoding encoding, CopyPlace where, DigestScheme digest)
    : publisher(store, {.encoding = {encoding}, .anchor_every = 0, .digest = digest},
                repeatable_runtime(notices, random)) {
  publisher.place_copy(where);
}

}  // namespace pulsepack::test

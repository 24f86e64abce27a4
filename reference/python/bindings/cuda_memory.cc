#include "cuda_memory.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/fail.h"

namespace pulsepack::python {
namespace {

constexpr std::size_t kLaneSize = std::size_t{1} << 20;
constexpr unsigned kNonBlockingStream = 1;

using CudaHandle = void*;

template <typename... Arguments>
auto driver_function(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr)
    fail(ErrorClass::io, "a tensor is on a GPU, but libcuda.so.1 with {} is missing", name);
  return reinterpret_cast<int (*)(Arguments...)>(function);
}

template <typename... Arguments>
class DriverCall {
 public:
  explicit DriverCall(const char* name) : name_(name), function_(driver_function<Arguments...>(name)) {}

  int unchecked(Arguments... arguments) const { return function_(arguments...); }

  void operator()(Arguments... arguments) const {
    const int status = function_(arguments...);
    if (status == 0) return;
    const char* text = nullptr;
    driver_function<int, const char**>("cuGetErrorString")(status, &text);
    fail(ErrorClass::io, "a copy between the host and a GPU failed in {}: {} (CUDA error {})", name_,
         text == nullptr ? "unknown" : text, status);
  }

 private:
  const char* name_;
  int (*function_)(Arguments...);
};

// A stream and a buffer, for one copy at a time. The buffer is pinned, since only that reaches full speed.
struct CudaLane {
  CudaHandle context = nullptr;
  CudaHandle stream = nullptr;
  void* pinned = nullptr;
};

// Keeps its lanes until the process ends, since freeing pinned memory stalls the whole GPU.
class CudaDriver {
 public:
  // Calls `work(lane)` in the context that PyTorch uses for the device.
  template <typename Work>
  void with_lane(int device, const Work& work) {
    CudaLane lane = take_lane(device);
    push_context_(lane.context);
    const auto pop = [this](CudaHandle context) { pop_context_.unchecked(&context); };
    const std::unique_ptr<void, decltype(pop)> pushed(lane.context, pop);
    if (lane.stream == nullptr) {
      create_stream_(&lane.stream, kNonBlockingStream);
      allocate_pinned_(&lane.pinned, kLaneSize);
    }
    work(lane);
    const std::scoped_lock lock(mutex_);
    idle_lanes_[device].push_back(lane);
  }

  void fill(const CudaLane& lane, std::uint64_t from, std::size_t size) const {
    start_download_(lane.pinned, from, size, lane.stream);
    wait_for_stream_(lane.stream);
  }

  void drain(const CudaLane& lane, std::uint64_t to, std::size_t size) const {
    start_upload_(to, lane.pinned, size, lane.stream);
    wait_for_stream_(lane.stream);
  }

 private:
  CudaLane take_lane(int ordinal) {
    const std::scoped_lock lock(mutex_);
    CudaLane lane;
    if (std::vector<CudaLane>& idle = idle_lanes_[ordinal]; !idle.empty()) {
      lane = idle.back();
      idle.pop_back();
    } else {
      int device = 0;
      get_device_(&device, ordinal);
      retain_context_(&lane.context, device);
    }
    return lane;
  }

  DriverCall<int*, int> get_device_{"cuDeviceGet"};
  DriverCall<CudaHandle*, int> retain_context_{"cuDevicePrimaryCtxRetain"};
  DriverCall<CudaHandle> push_context_{"cuCtxPushCurrent_v2"};
  DriverCall<CudaHandle*> pop_context_{"cuCtxPopCurrent_v2"};
  DriverCall<CudaHandle*, unsigned> create_stream_{"cuStreamCreate"};
  DriverCall<void**, std::size_t> allocate_pinned_{"cuMemAllocHost_v2"};
  DriverCall<void*, std::uint64_t, std::size_t, CudaHandle> start_download_{"cuMemcpyDtoHAsync_v2"};
  DriverCall<std::uint64_t, const void*, std::size_t, CudaHandle> start_upload_{"cuMemcpyHtoDAsync_v2"};
  DriverCall<CudaHandle> wait_for_stream_{"cuStreamSynchronize"};

  std::mutex mutex_;
  std::map<int, std::vector<CudaLane>> idle_lanes_;
};

CudaDriver& cuda_driver() {
  static CudaDriver driver;
  return driver;
}

}  // namespace

void read_from_cuda(CudaPlace place, MutableByteView out) {
  cuda_driver().with_lane(place.device, [&](const CudaLane& lane) {
    for (std::size_t done = 0; done < out.size(); done += kLaneSize) {
      const std::size_t size = std::min(kLaneSize, out.size() - done);
      cuda_driver().fill(lane, place.address + done, size);
      std::memcpy(out.data() + done, lane.pinned, size);
    }
  });
}

void write_to_cuda(CudaPlace place, ByteView bytes) {
  cuda_driver().with_lane(place.device, [&](const CudaLane& lane) {
    for (std::size_t done = 0; done < bytes.size(); done += kLaneSize) {
      const std::size_t size = std::min(kLaneSize, bytes.size() - done);
      std::memcpy(lane.pinned, bytes.data() + done, size);
      cuda_driver().drain(lane, place.address + done, size);
    }
  });
}

}  // namespace pulsepack::python

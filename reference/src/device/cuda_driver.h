// The few functions of NVIDIA's driver that pulsepack calls. They are looked up at run time, so that one
// build serves machines with and without a GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace pulsepack::cuda {

using Handle = void*;
using Pointer = std::uint64_t;

inline constexpr int kOutOfMemory = 2;

// Throws `io` if the driver or the function is missing.
void* find_function(const char* name);
std::string describe_status(const char* function, int status);
[[noreturn]] void fail_with_status(const char* function, int status);

template <typename... Arguments>
class Call {
 public:
  explicit Call(const char* name)
      : name_(name), function_(reinterpret_cast<int (*)(Arguments...)>(find_function(name))) {}

  int status(Arguments... arguments) const { return function_(arguments...); }

  void operator()(Arguments... arguments) const {
    if (const int result = status(arguments...); result != 0) fail_with_status(name_, result);
  }

  // False if there is too little memory.
  bool has_memory(Arguments... arguments) const {
    const int result = status(arguments...);
    if (result != 0 && result != kOutOfMemory) fail_with_status(name_, result);
    return result == 0;
  }

 private:
  const char* name_;
  int (*function_)(Arguments...);
};

// CUmemPoolProps, for plain memory of one device.
struct PoolProperties {
  int allocation_type = 1;
  int handle_types = 0;
  int location_type = 1;
  int device = 0;
  std::array<std::uint64_t, 9> unused{};
};

struct Driver {
  Call<unsigned> init{"cuInit"};
  Call<int*, int> get_device{"cuDeviceGet"};
  Call<Handle*, int> retain_context{"cuDevicePrimaryCtxRetain"};
  Call<Handle> push_context{"cuCtxPushCurrent_v2"};
  Call<Handle*> pop_context{"cuCtxPopCurrent_v2"};
  Call<> synchronize{"cuCtxSynchronize"};
  Call<int*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};

  Call<std::size_t*, std::size_t*> get_memory{"cuMemGetInfo_v2"};
  Call<Handle*, const PoolProperties*> create_pool{"cuMemPoolCreate"};
  Call<Pointer*, std::size_t, Handle, Handle> allocate{"cuMemAllocFromPoolAsync"};
  Call<Pointer, Handle> free{"cuMemFreeAsync"};
  Call<void**, std::size_t, unsigned> allocate_pinned{"cuMemHostAlloc"};
  Call<void*, std::size_t, unsigned> pin{"cuMemHostRegister_v2"};
  Call<void*> unpin{"cuMemHostUnregister"};
  Call<Pointer*, void*, unsigned> get_pinned_address{"cuMemHostGetDevicePointer_v2"};

  Call<Handle*, unsigned> create_stream{"cuStreamCreate"};
  Call<Handle> destroy_stream{"cuStreamDestroy_v2"};
  Call<void*, Pointer, std::size_t, Handle> download{"cuMemcpyDtoHAsync_v2"};
  Call<Pointer, const void*, std::size_t, Handle> upload{"cuMemcpyHtoDAsync_v2"};
  Call<Handle> wait{"cuStreamSynchronize"};

  Call<Handle*, const void*> load_module{"cuModuleLoadData"};
  Call<Handle*, Handle, const char*> get_kernel{"cuModuleGetFunction"};
  // The kernel, the grid, the group, its shared memory, the stream, and two forms of arguments.
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**>
      launch{"cuLaunchKernel"};
};

const Driver& driver();

}  // namespace pulsepack::cuda

#include "device/cuda_device.h"

#include <fmt/core.h>

#include <bit>
#include <map>
#include <mutex>

#include "base/fail.h"
#include "base/process.h"
#include "device/cuda_driver.h"

namespace pulsepack {
namespace {

using cuda::driver;

constexpr unsigned kNonBlockingStream = 1;
constexpr unsigned kPortableAndMapped = 3;
constexpr int kRelaxedCaptureMode = 2;
constexpr int kCaptureUnsupported = 900;

// Makes a context current. The relaxed mode keeps these calls from spoiling a graph that another thread is
// capturing. A failure here shows in the call that follows.
class InContext {
 public:
  explicit InContext(cuda::Handle context) : is_pushed_(driver().push_context.status(context) == 0) {
    driver().exchange_capture_mode.status(&mode_);
  }
  InContext(const InContext&) = delete;
  ~InContext() {
    driver().exchange_capture_mode.status(&mode_);
    cuda::Handle popped = nullptr;
    if (is_pushed_) driver().pop_context.status(&popped);
  }

 private:
  bool is_pushed_;
  int mode_ = kRelaxedCaptureMode;
};

// A stream and its staging memory.
struct Lane {
  cuda::Handle stream = nullptr;
  MutableByteView staging;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : ordinal_(ordinal) {
    int device = 0;
    driver().init(0);
    driver().get_device(&device, ordinal);
    driver().retain_context(&context_, device);
    const InContext current(context_);
    driver().create_stream(&memory_stream_, kNonBlockingStream);
    // The default pool would keep what is freed, if a framework has told it to.
    const cuda::PoolProperties properties{.device = ordinal};
    pool_status_ = driver().create_pool.status(&pool_, &properties);
  }

  std::string name() const override { return fmt::format("GPU {}", ordinal_); }

  // A full GPU may have no room for the module now, and some later.
  std::string why_no_kernels() override {
    const std::scoped_lock lock(mutex_);
    if (cuda_kernel_image() == nullptr) return "this build was made without nvcc";
    if (pool_status_ != 0) return cuda::describe_status("it has no memory pools", pool_status_);
    if (load_status_ == cuda::kOutOfMemory) load_status_ = load_kernels();
    return load_status_ == 0 ? "" : cuda::describe_status("its driver did not load them", load_status_);
  }

  std::uint64_t free_memory() override {
    const InContext current(context_);
    std::size_t free = 0;
    std::size_t total = 0;
    driver().get_memory(&free, &total);
    return free;
  }

  // Through a stream, because a plain free would wait for all work on the GPU, such as a training step.
  std::optional<DeviceBuffer> allocate(std::uint64_t size) override {
    const InContext current(context_);
    DeviceAddress address = 0;
    if (!driver().allocate.has_memory(&address, size, pool_, memory_stream_)) return std::nullopt;
    std::shared_ptr<void> owner = on_release([this, address] {
      driver().free.status(address, memory_stream_);
      driver().wait.status(memory_stream_);
    });
    driver().wait(memory_stream_);
    return DeviceBuffer{address, std::move(owner)};
  }

  std::shared_ptr<void> pin(MutableByteView pages) override {
    const InContext current(context_);
    if (driver().pin.status(pages.data(), pages.size(), kPortableAndMapped) != 0) return nullptr;
    std::shared_ptr<void> pinned = on_release([pages] { driver().unpin.status(pages.data()); });
    DeviceAddress address = 0;
    driver().get_pinned_address(&address, pages.data(), 0);
    return address == address_of(pages.data()) ? pinned : nullptr;
  }

  void synchronize(std::optional<std::uintptr_t> stream) const {
    const InContext current(context_);
    if (stream) return driver().wait(std::bit_cast<cuda::Handle>(*stream));
    const int status = driver().synchronize.status();
    if (status == kCaptureUnsupported)
      fail(ErrorClass::usage,
           "{} is capturing a CUDA graph, and this call has to wait for all its streams; "
           "let the two take turns",
           name());
    if (status != 0) cuda::fail_with_status("cuCtxSynchronize", status);
  }

  std::unique_ptr<DeviceStream> open_stream(std::size_t staging_size) override {
    std::optional<Lane> lane = take_lane(staging_size);
    return lane ? std::make_unique<Stream>(*this, *lane) : nullptr;
  }

 private:
  class Stream final : public DeviceStream {
   public:
    Stream(CudaDevice& device, Lane lane) : device_(device), lane_(lane) {}
    Stream(const Stream&) = delete;
    ~Stream() override {
      if (is_busy_) {
        const InContext current(device_.context_);
        driver().wait.status(lane_.stream);
      }
      const std::scoped_lock lock(device_.mutex_);
      device_.idle_lanes_.emplace(lane_.staging.size(), lane_);
    }

    MutableByteView staging() override { return lane_.staging; }
    void upload(ByteView from, DeviceAddress to) override {
      enqueue(driver().upload, to, from.data(), from.size());
    }
    void download(DeviceAddress from, MutableByteView to) override {
      enqueue(driver().download, to.data(), from, to.size());
    }

    void launch(const Kernel& kernel, DeviceAddress tasks, unsigned count) override {
      const InContext current(device_.context_);
      std::array<void*, 2> arguments{&tasks, &count};
      is_busy_ = true;
      driver().launch(device_.kernels_.at(kernel.name),
                      static_cast<unsigned>(divide_up(count, kernel.tasks_per_group)), 1, 1,
                      kernel.threads_per_group, 1, 1, 0, lane_.stream, arguments.data(), nullptr);
    }

    void wait() override {
      enqueue(driver().wait);
      is_busy_ = false;
    }

   private:
    template <typename Call, typename... Arguments>
    void enqueue(const Call& call, Arguments... arguments) {
      const InContext current(device_.context_);
      is_busy_ = true;
      call(arguments..., lane_.stream);
    }

    CudaDevice& device_;
    Lane lane_;
    bool is_busy_ = false;
  };

  // CUDA does not survive a fork(), so a child releases nothing.
  std::shared_ptr<void> on_release(std::function<void()> release) {
    return {this, [context = context_, forks = fork_count(), release = std::move(release)](void*) {
              if (forks != fork_count()) return;
              const InContext current(context);
              release();
            }};
  }

  int load_kernels() {
    const InContext current(context_);
    int status = module_ == nullptr ? driver().load_module.status(&module_, cuda_kernel_image()) : 0;
    for (const Kernel& kernel : kKernels) {
      if (status == 0)
        status = driver().get_kernel.status(&kernels_[kernel.name], module_, kernel.name.data());
    }
    return status;
  }

  // Lanes stay until the process ends, since freeing pinned memory stalls the whole GPU.
  std::optional<Lane> take_lane(std::size_t size) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto idle = idle_lanes_.find(size); idle != idle_lanes_.end())
        return idle_lanes_.extract(idle).mapped();
    }
    const InContext current(context_);
    Lane lane;
    if (!driver().create_stream.has_memory(&lane.stream, kNonBlockingStream)) return std::nullopt;
    void* pinned = nullptr;
    if (!driver().allocate_pinned.has_memory(&pinned, size, kPortableAndMapped)) {
      driver().destroy_stream(lane.stream);
      return std::nullopt;
    }
    lane.staging = {static_cast<std::uint8_t*>(pinned), size};
    return lane;
  }

  int ordinal_;
  cuda::Handle context_ = nullptr;
  cuda::Handle memory_stream_ = nullptr;
  cuda::Handle pool_ = nullptr;
  int pool_status_ = 0;
  std::mutex mutex_;
  int load_status_ = cuda::kOutOfMemory;
  cuda::Handle module_ = nullptr;
  std::map<std::string_view, cuda::Handle> kernels_;
  std::multimap<std::size_t, Lane> idle_lanes_;  // by the size of their staging memory
};

CudaDevice& device_number(int ordinal) {
  struct Devices {
    std::mutex mutex;
    std::map<int, CudaDevice> by_ordinal;
  };
  // Never destroyed, since a publisher may outlive other static objects.
  static const auto& devices = *new PerProcess<Devices>;
  const std::scoped_lock lock(devices->mutex);
  return devices->by_ordinal.try_emplace(ordinal, ordinal).first->second;
}

}  // namespace

Device& cuda_device(int ordinal) { return device_number(ordinal); }

void wait_for_cuda(int ordinal, std::optional<std::uintptr_t> stream) {
  device_number(ordinal).synchronize(stream);
}

}  // namespace pulsepack

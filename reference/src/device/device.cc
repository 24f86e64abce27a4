#include "device/device.h"

#include "base/fail.h"

namespace pulsepack {
namespace {

constexpr std::size_t kSmallStagingSize = 2 * kMiB;

}  // namespace

std::unique_ptr<DeviceStream> Device::open_small_stream() {
  std::unique_ptr<DeviceStream> stream = open_stream(kSmallStagingSize);
  if (!stream) fail(ErrorClass::io, "there is no memory for a transfer to or from {}", name());
  return stream;
}

void Device::read(DeviceAddress from, MutableByteView to) {
  const std::unique_ptr<DeviceStream> stream = open_small_stream();
  for (std::size_t done = 0; done < to.size(); done += kSmallStagingSize) {
    const MutableByteView piece = stream->staging().first(std::min(kSmallStagingSize, to.size() - done));
    stream->download(from + done, piece);
    stream->wait();
    std::ranges::copy(piece, &to[done]);
  }
  add_traffic(to.size());
}

void Device::write(DeviceAddress to, BlockChange change) {
  if (!change.positions.empty() && why_no_kernels().empty()) return scatter(to, change);
  Bytes changed;
  ByteView bytes = change.values;
  if (!change.positions.empty()) {
    changed.resize((std::ranges::max(change.positions) + std::size_t{1}) *
                   (change.values.size() / change.positions.size()));
    read(to, changed);
    change.apply_to(changed);
    bytes = changed;
  }
  const std::unique_ptr<DeviceStream> stream = open_small_stream();
  for (std::size_t done = 0; done < bytes.size(); done += kSmallStagingSize) {
    const MutableByteView piece = stream->staging().first(std::min(kSmallStagingSize, bytes.size() - done));
    std::ranges::copy(bytes.subspan(done, piece.size()), piece.begin());
    stream->upload(piece, to + done);
    stream->wait();
  }
  add_traffic(bytes.size());
}

// The kernel reads its tasks and their changes straight from the staging memory.
void Device::scatter(DeviceAddress to, BlockChange change) {
  constexpr std::size_t kChangesPerTask = 2048;
  const auto width = static_cast<unsigned>(change.values.size() / change.positions.size());
  const std::size_t task_size = kChangesPerTask * (sizeof(std::uint32_t) + width);
  const std::size_t most_tasks = kSmallStagingSize / (task_size + sizeof(EditTask));
  const std::unique_ptr<DeviceStream> stream = open_small_stream();
  std::uint8_t* const tasks = &stream->staging()[most_tasks * task_size];
  for (std::size_t done = 0; done < change.positions.size();) {
    unsigned count = 0;
    for (; count < most_tasks && done < change.positions.size(); ++count) {
      const std::size_t changes = std::min(kChangesPerTask, change.positions.size() - done);
      std::uint8_t* const positions = &stream->staging()[count * task_size];
      std::uint8_t* const values = positions + kChangesPerTask * sizeof(std::uint32_t);
      std::memcpy(positions, &change.positions[done], changes * sizeof(std::uint32_t));
      std::memcpy(values, &change.values[done * width], changes * width);
      EditTask task{
          .block = to, .window = {width}, .ranks = address_of(positions), .values = address_of(values)};
      task.starts[1] = static_cast<std::uint32_t>(changes);
      std::memcpy(tasks + count * sizeof(task), &task, sizeof(task));
      done += changes;
    }
    stream->launch(EditTask::kKernel, address_of(tasks), count);
    stream->wait();
  }
  add_traffic(change.positions.size_bytes() + change.values.size());
}

}  // namespace pulsepack

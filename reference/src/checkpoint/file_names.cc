#include "checkpoint/file_names.h"

#include <algorithm>

namespace pulsepack {

bool is_weights_name(std::string_view path) {
  constexpr std::string_view kEndings[] = {
      ".safetensors", ".bin",     ".pt", ".pth",   ".pth.tar", ".ckpt", ".distcp",   ".gguf",  ".npz",
      ".npy",         ".msgpack", ".h5", ".keras", ".onnx",    ".nemo", ".pdparams", ".ocdbt", ".zarray"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return path.ends_with(ending); }) ||
         path.find(".data-0") != std::string_view::npos;
}

}  // namespace pulsepack

#include "checkpoint/file_names.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

namespace pulsepack {
namespace {

struct ClassifiedNames {
  FileClass expected;
  std::vector<std::string> paths;
};

std::vector<ClassifiedNames> classified_names() {
  using enum FileRole;
  return {
      {{.role = weights, .has_tensor_format = true},
       {"model.safetensors", "model-optimized.safetensors", "optimum/model.onnx", "pytorch_model.bin",
        "__0_0.distcp", "model.npz", "model.nemo", "model.pth.tar", "last.ckpt", "unet/model-Q8_0.gguf",
        "flax_model.msgpack", "model.onnx_data", "rust_model.ot", "model.tflite", ".hidden.pt",
        "ckpt-3.data-00000-of-00002"}},
      {{.role = weights, .has_tensor_format = true, .has_optimizer_state = true},
       {"mp_rank_00/model_optim_rng.pt", "zero_pp_rank_0_mp_rank_00_optim_states.pt"}},
      {{.role = state, .has_tensor_format = true, .has_optimizer_state = true},
       {"optimizer.pt", "optimizer_1.bin", "optim_world_size_2_rank_0.pt", "distrib_optim.pt",
        "optimizer/__0_0.distcp"}},
      {{.role = state, .has_optimizer_state = true}, {"optimizer.pkl"}},
      {{.role = state, .has_tensor_format = true},
       {"scheduler.pt", "rng_state_3.pth", "training_args.bin", "actor/data.pt"}},
      {{.role = setting, .is_shard_index = true, .is_text = true},
       {"model.safetensors.index.json", "pytorch_model.bin.index.fp16.json",
        "flax_model.msgpack.index.json"}},
      {{.role = setting, .is_text = true},
       {"config.json", "search.index.json", "optimizer.json", "README.md", "LICENSE", "chat_template.jinja"}},
      {{.role = setting}, {"tokenizer.model", "latest", ".metadata", "run.sh"}},
      {{.role = log, .is_text = true}, {"train.log", "metrics.jsonl", "logs/stdout_0.txt"}},
      {{.role = log}, {"train.log.1", "loss.png", "runs/events.out.tfevents.17.host"}},
      {{.role = unknown},
       {"model.pkl", "weights", "model.safetensors.part", "binary", "model.optimized", ""}},
  };
}

TEST(FileNames, HaveOneClassInAnyLetterCase) {
  for (const auto& [expected, paths] : classified_names()) {
    for (const std::string& path : paths) {
      std::string upper = path;
      std::ranges::transform(path, upper.begin(), [](unsigned char c) { return std::toupper(c); });
      for (const std::string& spelling : {path, upper}) {
        FileClass found = classify_file(spelling);
        found.is_model_companion = false;
        EXPECT_TRUE(found == expected) << spelling;
      }
    }
  }
}

TEST(FileNames, OnlyAModelsOwnFilesAreItsCompanions) {
  for (const char* path : {"config.json", "tokenizer.model", "LICENSE", "modeling_qwen.py", "a/merges.txt"})
    EXPECT_TRUE(classify_file(path).is_model_companion) << path;
  for (const char* path : {"credentials.json", "license.key", "secrets.yaml", "tokenizer/token", ".env"})
    EXPECT_FALSE(classify_file(path).is_model_companion) << path;
}

}  // namespace
}  // namespace pulsepack

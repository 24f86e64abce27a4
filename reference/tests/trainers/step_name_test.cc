#include "trainers/step_name.h"

#include "support/helpers.h"

namespace pulsepack::test {
namespace {

TEST(StepName, IsFoundInTheNamesThatTrainersWrite) {
  for (const char* name : {"checkpoint-300",
                           "checkpoint-300/",
                           "checkpoint-300-bf16",
                           "checkpoint-300/model.safetensors",
                           "checkpoint_3_300.pt",
                           "ckpt.300.pth.tar",
                           "300",
                           "model_0000300.pt",
                           "ckpt-300.data-00000-of-00001",
                           "checkpoint-300/model_1.bin",
                           "qwen2.5-lr1e-5-step300",
                           "global_step300",
                           "global_step300_hf",
                           "global_step_300/actor",
                           "global_step_300/actor/huggingface",
                           "iter_0000300",
                           "step300-tokens5B",
                           "model_300_steps.safetensors",
                           "ep0-ba300-rank0.pt",
                           "max_steps_9000-checkpoint-300",
                           "model-step300-Q8_0.gguf",
                           "epoch=2-step=300.ckpt",
                           "epoch=2-step=300-v1.ckpt",
                           "epoch=2-step=300-val_loss=0.32.ckpt",
                           "step_300_epoch_2",
                           "step-300-2026-12-26",
                           "step-300-20261226_153000",
                           "2026-12-26-checkpoint-300",
                           "Step-300"}) {
    EXPECT_EQ(StepNames().read(name).step, Step{300}) << name;
  }
  EXPECT_EQ(StepNames().read("step-20261226").step, Step{20261226});
  EXPECT_EQ(StepNames().read("model-1500000000").step, Step{1500000000});
}

TEST(StepName, IsNoOtherNumber) {
  for (const char* name : {"c300",
                           "llama-3-8b-300",
                           "eval_20261226",
                           "checkpoint-20261226",
                           "run-2026-12-26",
                           "Dec26_15-30-00",
                           "save-1798512345",
                           "epoch-3",
                           "checkpoint-epoch3",
                           "model-v2",
                           "version_0",
                           "val_loss=0.52.safetensors",
                           "acc_91",
                           "lr1e-5",
                           "llama-fp32",
                           "model-Q8_0.gguf",
                           "seed42",
                           "tp=8",
                           "gpt2",
                           "Llama-3",
                           "Qwen2.5",
                           "Tiny-Instruct-2507",
                           "DeepSeek-R1-0528",
                           "model-00001-of-00002.safetensors",
                           "build-3fa9c21"}) {
    const StepName read = StepNames().read(name);
    EXPECT_EQ(read.step, std::nullopt) << name;
    EXPECT_THAT(read.doubt, testing::HasSubstr("nothing calls")) << name;
  }
  for (const char* name : {"final", "Qwen3-8B", "step-10k", "sweep-steps100/best"}) {
    EXPECT_EQ(StepNames().read(name).step, std::nullopt) << name;
  }
}

TEST(StepName, SaysWhenItIsAmbiguous) {
  for (const char* name : {"checkpoint-300-2", "step-300-1000", "step100-to-step200-merged"}) {
    const StepName read = StepNames().read(name);
    EXPECT_TRUE(read.is_ambiguous && !read.step) << name;
  }
}

TEST(StepName, FollowsTheUsersPattern) {
  const StepNames names("epoch-([0-9]+)");
  EXPECT_EQ(names.read("epoch-3-step-500").step, Step{3});
  EXPECT_EQ(names.read("epoch-3/actor").step, Step{3});
  EXPECT_TRUE(names.read("step-500").is_ambiguous);
  EXPECT_TRUE(StepNames("(.*)").read_own("step-500").is_ambiguous);
  EXPECT_ERROR(usage, "needs a group", StepNames("epoch-[0-9]+"));
  EXPECT_ERROR(usage, "not a regular expression", StepNames("epoch-(["));
}

TEST(StepName, SurvivesPatternsThatMakeOtherEnginesBacktrack) {
  EXPECT_EQ(StepNames(R"((?:\w+_?)+_e(\d+)$)").read_own(std::string(200, 'a') + "_e").step, std::nullopt);
  EXPECT_EQ(StepNames(R"((?:\w+_?)+_e(\d+)$)").read_own("caf\xe9_run_e7").step, Step{7});
  EXPECT_ERROR(usage, "RE2", StepNames("(()*){9999}(1)"));
}

}  // namespace
}  // namespace pulsepack::test

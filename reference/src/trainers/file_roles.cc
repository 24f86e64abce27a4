#include "trainers/file_roles.h"

#include "checkpoint/file_names.h"
#include "trainers/pattern.h"

namespace pulsepack {

FileRole role_of(std::string_view path) {
  static const Pattern log(
      R"((?i)\.(log(\.\d+)?|out|err|jsonl|csv|tsv|html|png|jpg|svg|pdf|wandb)$|\.tfevents\.)"
      R"(|(^|/)(logs?|stdout|stderr)[^/]*\.txt$|(^|/)(stdout|stderr)$)");
  static const Pattern setting(R"((?i)\.(json|txt|md|ya?ml|toml|cfg|ini|jinja|py|sh|lock|pid|key|pub)$)"
                               R"(|(^|/)(\.[^/]*|latest|checkpoint|(tokenizer|spiece)\.model)$)");
  // Megatron's model_optim_rng.pt holds the weights too, as do ZeRO's optim_states.pt, so a word in the
  // middle of a name shows nothing.
  static const Pattern state(
      R"((?i)(^|/)(optim|optimizer|scheduler|scaler|sampler|dataloader|rng_state|random_states|extra_state)"
      R"(|training_args|latest_train_state)([-_./]|$)|[-_]optim(izer)?\.[a-z]+$|(^|/)data(_\d+)?\.pt$)");
  if (log.is_in(path)) return FileRole::log;
  const bool is_weights = is_weights_name(path);
  if (!is_weights && setting.is_in(path)) return FileRole::setting;
  if (state.is_in(path)) return FileRole::state;
  return is_weights ? FileRole::weights : FileRole::other;
}

bool is_temporary_name(std::string_view name) {
  static const Pattern temporary(
      R"(^\.|^tmp|\.tmp|\.orbax-checkpoint-tmp|([-_]tmp|\.part|\.partial|\.incomplete|-unfinished)$)");
  return temporary.is_in(name);
}

bool is_part_name(std::string_view name) {
  static const Pattern part(
      R"((?i)(rank|shard|part|layer|expert|process|consolidated|(^|[^a-z])[tpedm]p)[-_.=]?\d|\d-of-\d|\.distcp$)");
  return part.is_in(name);
}

}  // namespace pulsepack

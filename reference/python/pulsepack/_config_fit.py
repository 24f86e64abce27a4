"""Whether two transformers configs make the same model of the same weights."""

import contextlib
import copy
import functools
import importlib
import inspect
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# A field counts unless it is known not to, so that a new architecture errs towards a refusal.
_INERT = re.compile(
    r"""
    # Where the config came from. The tensors themselves tell their dtype and which head they have.
    _.* | .*_version | name_or_path | architectures | auto_map | custom_pipelines | (torch_)?dtype
    | (tokenizer|processor)_class | transformers\.js_config | transformers_weights
    # What a call returns, and how it is run.
    | use_cache | cache_implementation | return_dict | torchscript | tf_legacy_loss | use_bfloat16
    | output_(attentions|hidden_states|router_logits|past) | (num_)?logits_to_keep | pretraining_tp
    | chunk_size_feed_forward | (attn|experts)_implementation | use_flash_attn | use_mamba(py|_kernels)
    | id2label | label2id | num_labels | problem_type | finetuning_task | task_specific_params | prefix
    # Training.
    | gradient_checkpointing | initializer_.* | (.*_)?init_(xavier_)?std | (.*_)?loss(_.*)? | ignore_index
    | (.*_)?(dropout|pdrop|layerdrop|drop_path|jitter)(_.*)? | apply_spec_augment | mask_(time|feature)_.*
    # Generation.
    | (forced_)?(bos|eos|pad|sep|cls|unk|decoder_start)_token_id | (begin_)?suppress_tokens | bad_words_ids
    | do_sample | temperature | top_p | typical_p | (max|min)_(length|new_tokens) | early_stopping
    | num_(beams|beam_groups|return_sequences) | (repetition|length|diversity)_penalty
    | (encoder_)?no_repeat_ngram_size
    """,
    re.VERBOSE,
)

# These look inert, but count in an architecture whose code matches.
_COUNTS_IN = {
    "pad_token_id": r"padding_idx \+ 1|\.long\(\) \+ (self\.)?padding_idx|emb\[padding_idx|config\.pad_index",
    "eos_token_id": r"== self\.eos_token_id\)\s*\.int\(\)\s*\.argmax",
    "router_jitter_noise": "sparsemixer",
    "temperature": r"config\.temperature\b",
    "token_dropout": r"config\.token_dropout\b",
}

# Engines and transformers' shared code read such fields from any config, whether or not its class has them.
_READ_ANYWHERE = re.compile(
    r"rope|rotary|alibi|sliding_window|softcap|logits?_scal|_multiplier$|^is_causal$|^layer_types$"
    r"|attention_(chunk_size|config)$|^(quantization|compression|per_layer)_config$"
)

# Where an architecture's code is unknown, so are its defaults. A field that one side leaves out then counts
# only if it has such a name.
_USUALLY_READ = re.compile(r"_eps(ilon)?$|_act$|activation|top_?k|_per_tok|scal(e|ar|ing)")


class Difference(NamedTuple):
    """A field's dotted path and its two values. An absent field is None."""

    field: str
    in_step: Any
    in_model: Any


def config_differences(
    step: Any, model: Any, *, ignore: Collection[str] = (), read: Collection[str] = ()
) -> list[Difference]:
    """The fields that change the computation and differ. Each config is a dict or a transformers config.

    `ignore` names fields, at any depth, that the caller checks in another way. `read` names fields that
    count because the model's head reads them. No code of the step is run.
    """
    ours, theirs = as_json(step), as_json(model)
    if ours == theirs:
        return []
    if ours.get("model_type") != theirs.get("model_type"):
        # A model may be one part of a checkpoint, such as its language model, or the other way round.
        ours, theirs = _part_like(ours, theirs), _part_like(theirs, ours)
    types = ours.get("model_type"), theirs.get("model_type")
    if all(types) and types[0] != types[1]:
        return [Difference("model_type", *types)]
    is_object = not isinstance(model, Mapping) and type(model).model_type == types[1]
    kind = type(model) if is_object else built_in_class(types[0] or types[1])
    parsed = None
    if kind is not None:
        # A config class may raise anything at values that it rejects. Those are then compared as they are.
        with contextlib.suppress(Exception):
            first, parsed = [kind.from_dict(copy.deepcopy(it)) for it in (ours, theirs)]
            ours, theirs = as_json(first), as_json(parsed)
    return list(_differences(ours, theirs, parsed, {"model_type", *ignore}, read, ""))


def is_inert(name: str) -> bool:
    """Whether a setting of this name leaves the answers alone in any architecture."""
    return name not in _COUNTS_IN and bool(_INERT.fullmatch(name))


def described(differences: Sequence[Difference], holder: str = "the model") -> str:
    """Such as `'rope_parameters.rope_theta' is 500000 in the step and 10000 in the model`."""

    def shown(value: Any) -> str:
        text = "not set" if value is None else json.dumps(value, default=str)
        return text if len(text) <= 80 else f"{text[:77]}..."

    first = [f"{it[0]!r} is {shown(it[1])} in the step and {shown(it[2])} in {holder}" for it in differences]
    return ", ".join(first[:3]) + (f", and {len(first) - 3} more fields differ" if first[3:] else "")


def as_json(config: Any) -> dict[str, Any]:
    """The config as JSON holds it."""

    def encodable(value: Any) -> Any:
        if hasattr(value, "to_dict"):
            return value.to_dict()
        return sorted(value) if isinstance(value, set) else str(value).removeprefix("torch.")

    def decoded(fields: dict[str, Any]) -> Any:
        # transformers tags the floats that JSON lacks.
        return float(fields["__float__"]) if fields.keys() == {"__float__"} else fields

    text = json.dumps(dict(config) if isinstance(config, Mapping) else config, default=encodable)
    return dict(json.loads(text, object_hook=decoded))


def _part_like(config: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    parts = [it for it in config.values() if isinstance(it, dict) and "model_type" in it]
    return next((it for it in parts if it["model_type"] == other.get("model_type")), config)


def built_in_class(model_type: object) -> Any | None:
    if not isinstance(model_type, str):
        return None
    try:
        return importlib.import_module("transformers").CONFIG_MAPPING[model_type]
    except (ImportError, KeyError):
        return None


@functools.cache
def _code_of(kind: Any) -> str:
    """The source of the models that lie beside a config class. Empty if there is none."""
    try:
        files = sorted(Path(inspect.getfile(kind)).parent.glob("modeling*.py"))
        return "".join(file.read_text(errors="replace") for file in files)
    except (OSError, TypeError):
        return ""


@functools.cache
def fields_read_while_running(kind: Any) -> frozenset[str]:
    """The fields of a config class that its models look up through the config that a module keeps."""
    return frozenset(re.findall(r'self\.config(?:\.|, ")(\w+)', _code_of(kind)))


@functools.cache
def tokens_read_by(kind: Any) -> frozenset[str]:
    """The special tokens that decide a model class's answer, such as the one at which a classifier pools.

    A model that generates reads them only to start, to stop and to shift labels.
    """
    if hasattr(kind, "generate"):
        return frozenset()

    def source(method: Any) -> str:
        try:
            return inspect.getsource(method)
        except (OSError, TypeError):
            return ""

    code = "".join(source(vars(it).get("forward")) for it in kind.__mro__)
    code += "".join(source(getattr(kind, name, None)) for name in set(re.findall(r"self\.(\w+)\(", code)))
    # BART and its like make the decoder's input from the encoder's.
    code += "".join(re.findall(r"shift_tokens_right\(\s*input_ids,[^)]*", _code_of(kind.config_class)))
    return frozenset(re.findall(r"config(?:\(\))?\.((?:bos|eos|pad|sep|cls|decoder_start)_token_id)", code))


def read_when_served(step: Mapping[str, Any], server: Mapping[str, Any]) -> set[str]:
    """The fields that count for the head which an engine's config names, and not for others."""
    names = server.get("architectures") or step.get("architectures")
    read = set[str]()
    for name in map(str, names if isinstance(names, list) else ()):
        is_classifier = re.search("ForSequenceClassification|Reward", name)
        try:
            read |= tokens_read_by(getattr(importlib.import_module("transformers"), name))
        except (ImportError, AttributeError, RuntimeError, TypeError):
            read |= {"pad_token_id"} if is_classifier else set()
        # An engine picks the function that turns logits into scores by it. Training fills in the default.
        problems = {str(it.get("problem_type") or "single_label_classification") for it in (step, server)}
        if is_classifier and len(problems) > 1:
            read.add("problem_type")
    return read


def _is_declared(name: str, kind: Any) -> bool:
    return hasattr(kind, name) or any(
        name in getattr(it, "__dataclass_fields__", ()) or name in inspect.signature(it.__init__).parameters
        for it in kind.__mro__
    )


def _in_one_spelling(config: dict[str, Any], code: str) -> dict[str, Any]:
    """Brings what transformers 4 and 5 spell differently together, and drops the fields that are idle."""
    config = dict(config)
    scaling = config.pop("rope_scaling", None)
    rope = config.pop("rope_parameters", None) or scaling or {}
    if isinstance(rope, dict):
        names = "rope_theta", "partial_rotary_factor", "original_max_position_embeddings"
        shared = {name: value for name in names if (value := config.pop(name, None)) is not None}
        by_layer = {name: it for name, it in rope.items() if isinstance(it, dict)}
        ropes = {name: _rope(shared | it) for name, it in (by_layer or {"": rope}).items()}
        rope = ropes if by_layer else ropes[""]
        # Only these kinds of RoPE are scaled by the longest context. To the others it is just a limit.
        if all(ropes.values()) and all(
            it.get("rope_type") in (None, "linear", "llama3", "mrope")
            or (it["rope_type"] == "yarn" and {"factor", names[2]} <= it.keys())
            for it in ropes.values()
        ):
            config["max_position_embeddings"] = None
    config["rope_parameters"] = rope
    layers = config.get("layer_types")
    is_all_full = isinstance(layers, list) and all(it == "full_attention" for it in layers)
    if config.get("use_sliding_window") is False or is_all_full:
        config |= dict.fromkeys(["sliding_window", "use_sliding_window", "max_window_layers"])
    if is_all_full and not code:
        del config["layer_types"]
    with contextlib.suppress(KeyError, TypeError, ZeroDivisionError):
        config["head_dim"] = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    for name, value in config.items():
        if value == "swish" and re.search(r"(^|_)act", name):
            config[name] = "silu"
    if config.get("is_causal") is None:
        config["is_causal"] = True
    return config


def _rope(given: dict[str, Any]) -> dict[str, Any]:
    rope = dict(given)
    legacy_type = rope.pop("type", None)
    rope["rope_type"] = rope.get("rope_type") or legacy_type
    defaults = {"rope_type": ("default", "mrope"), "partial_rotary_factor": (1,)}
    return {name: it for name, it in rope.items() if it is not None and it not in defaults.get(name, ())}


def _default_in(code: str, name: str) -> Any:
    """The constant that `code` takes for a field that the config lacks."""
    found = re.search(rf'getattr\([\w.]*config, "{re.escape(name)}", (True|False|\d+(\.\d+)?)\)', code)
    return json.loads(found[1].lower()) if found else None


def _differences(
    ours: dict[str, Any],
    theirs: dict[str, Any],
    parsed: Any,
    ignore: Collection[str],
    read: Collection[str],
    path: str,
) -> Iterator[Difference]:
    """`parsed` is one of the two as an object, if its class is at hand."""
    kind: Any = type(parsed)
    # With auto_map, the code that runs may not be that of the built-in class.
    has_other_code = "auto_map" in theirs and kind.__module__.startswith("transformers.")
    code = "" if parsed is None else _code_of(kind)
    ours, theirs = _in_one_spelling(ours, code), _in_one_spelling(theirs, code)
    for name in sorted(ours.keys() | theirs.keys()):
        a, b = ours.get(name), theirs.get(name)
        if name in ignore or a == b or repr(a) == repr(b):
            continue
        if name in read:
            yield Difference(path + name, a, b)
            continue
        if _INERT.fullmatch(name) and not (name in _COUNTS_IN and re.search(_COUNTS_IN[name], code)):
            continue
        if parsed is None or not _is_declared(name, kind):
            is_read = _READ_ANYWHERE.search(name) or re.search(rf'config(\.|, "){re.escape(name)}\b', code)
            may_be_read = (name in ours and name in theirs) or _USUALLY_READ.search(name)
            if not is_read and not (may_be_read and (has_other_code or not code)):
                continue
            default = _default_in(code, name)
            a, b = ours.get(name, default), theirs.get(name, default)
            if a == b or (a is None and b is False) or (a is False and b is None):
                continue
        if not isinstance(a, dict) or not isinstance(b, dict):
            yield Difference(path + name, a, b)
        elif hasattr(inner := getattr(parsed, name, None), "model_type") or name.endswith("_config"):
            if a.get("model_type") and b.get("model_type") and a["model_type"] != b["model_type"]:
                yield Difference(f"{path}{name}.model_type", a["model_type"], b["model_type"])
            elif name == "per_layer_config":
                yield from _unequal(a, b, f"{path}{name}.")
            else:
                inner = inner if hasattr(inner, "model_type") else None
                yield from _differences(a, b, inner, ignore, read, f"{path}{name}.")
        else:
            yield from _unequal(a, b, f"{path}{name}.")


def _unequal(ours: dict[str, Any], theirs: dict[str, Any], path: str) -> Iterator[Difference]:
    for name in sorted(ours.keys() | theirs.keys()):
        a, b = ours.get(name), theirs.get(name)
        if isinstance(a, dict) and isinstance(b, dict):
            yield from _unequal(a, b, f"{path}{name}.")
        elif a != b:
            yield Difference(path + name, a, b)

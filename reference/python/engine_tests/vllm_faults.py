"""A worker extension by which a test makes one worker of a real vLLM fail."""

import time
import types
from pathlib import Path

import pulsepack


def _fail_at_first(owner, name, times, error, after=lambda: None):
    left = iter(range(times))
    method = getattr(type(owner), name)

    def failing(*arguments):
        if next(left, None) is None:
            return method(owner, *arguments)
        after()
        raise error

    setattr(owner, name, failing)


class Faults:
    def fail(self, worker, what, times):
        """That worker's next loads stop half-way, or the store refuses its next reads."""
        config, engine = self.vllm_config.parallel_config, self.weight_transfer_engine
        if config.data_parallel_index * config.world_size + self.rank != int(worker):
            return
        if what == "load":
            spoil = next(engine.model.parameters()).data.zero_
            _fail_at_first(engine.worker._loader, "_load_whole", int(times), MemoryError("no room"), spoil)
        else:
            _fail_at_first(
                engine.worker._feed, "prepare", int(times), pulsepack.DeniedError("the store refuses")
            )

    def stall(self, mark):
        """The next update makes that file, and does not begin until it is gone."""
        engine = self.weight_transfer_engine

        def start_late():
            del engine.start_weight_update
            Path(mark).touch()
            while Path(mark).exists():
                time.sleep(0.01)
            engine.start_weight_update()

        engine.start_weight_update = start_late

    def slow_down(self, seconds):
        """Each token takes that much longer."""
        if hook := vars(self).pop("_slowing", None):
            hook.remove()
        self._slowing = self.get_model().register_forward_pre_hook(lambda *_: time.sleep(float(seconds)))

    def discard_weights(self):
        """What level 2 sleep does on a GPU. A CPU releases nothing."""
        for parameter in self.get_model().parameters():
            parameter.data.zero_()

    def pretend_to_draft(self, method):
        """vLLM's runner for a CPU without Triton has no speculative decoding."""
        self.vllm_config.speculative_config = types.SimpleNamespace(method=method) if method else None

"""A worker extension by which a test makes one worker of a real vLLM fail."""

import types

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
            _fail_at_first(engine._loader, "_load_whole", int(times), MemoryError("no room"), spoil)
        else:
            _fail_at_first(engine._feed, "prepare", int(times), pulsepack.DeniedError("the store refuses"))

    def discard_weights(self):
        """What level 2 sleep does on a GPU. A CPU releases nothing."""
        for parameter in self.get_model().parameters():
            parameter.data.zero_()

    def pretend_to_draft(self, method):
        """vLLM's runner for a CPU without Triton has no speculative decoding."""
        self.vllm_config.speculative_config = types.SimpleNamespace(method=method) if method else None

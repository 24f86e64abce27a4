"""Learning where a loader copies a tensor. engine_tests/ has SGLang's real loaders."""

from concurrent import futures

import pytest
from weights_support import need

torch = need("torch")

from pulsepack.engines._load_trace import Trace, storage_of  # noqa: E402


def places_for(load):
    parameter, trace = torch.nn.Parameter(torch.zeros(8, 12), requires_grad=False), Trace()
    with futures.ThreadPoolExecutor() as thread:
        thread.submit(load, parameter, trace.watch(torch.ones(2, 4, 6))).result()
    return parameter, trace.places({storage_of(parameter): parameter})


@pytest.mark.parametrize(
    "load",
    [
        lambda parameter, it: parameter.data[2:6, 3:9].copy_(it[1]),
        lambda parameter, it: parameter[:6, :4].copy_(it[0].t()),
        lambda parameter, it: parameter[0, :3].copy_(it.narrow(2, 3, 3)[1, 2].contiguous()),
        lambda parameter, it: [
            parameter[4 * n : 4 * n + 4, 6:].copy_(part) for n, part in enumerate(it.unbind())
        ],
        lambda parameter, it: parameter.view(2, 4, 12)[..., ::2].copy_(it.to(torch.float32)),
        lambda parameter, it: it.shape,
    ],
    ids=["shard", "transposed", "row", "experts", "interleaved", "another rank's"],
)
def test_writing_to_the_places_does_what_the_loader_does(load):
    parameter, places = places_for(load)
    whole, expected = torch.arange(1.0, 49).view(2, 4, 6), torch.nn.Parameter(torch.zeros(8, 12), False)
    load(expected, whole)
    for box, tensor in places:
        tensor.copy_(whole[box].reshape(tensor.shape))
    assert torch.equal(parameter, expected)


@pytest.mark.parametrize(
    "load",
    [
        lambda parameter, it: parameter[:4, :6].copy_(it[0] + 1),
        lambda parameter, it: parameter[:8, :6].copy_(torch.cat([it[0], it[1]])),
        lambda parameter, it: parameter[:4, :3].copy_(it[0, :, ::2]),
        lambda parameter, it: parameter[:4, :12].copy_(it.view(4, 12)),
        lambda parameter, it: parameter[:4, :6].copy_(it[0, 0]),
        lambda parameter, it: (parameter[:4, :6].copy_(it[0]), it[1, 0, 0].item()),
        lambda parameter, it: parameter[:4, :6].copy_(torch.empty(4, 6).copy_(it[0])),
    ],
    ids=["computed", "joined", "strided", "reshaped", "broadcast", "also read", "through a buffer"],
)
def test_any_other_use_gives_no_places(load):
    assert places_for(load)[1] is None

"""Saving and resuming a state that is on an NVIDIA GPU."""

import pytest
from cuda_support import GPU, needs_gpu
from dcp_support import Writer, alone, blank, dcp, load, state_of, torch, whole

pytestmark = [needs_gpu, alone]


@pytest.mark.parametrize("keep_copy", [True, False])
@pytest.mark.parametrize("is_async", [False, True])
def test_each_step_comes_back(tmp_path, keep_copy, is_async):
    model = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.Linear(2048, 7)).to(GPU, torch.bfloat16)
    optimizer, expected = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True), []
    for step in range(4):
        model(torch.randn(8, 2048, device=GPU, dtype=torch.bfloat16)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        state, writer = state_of(model, optimizer), Writer(tmp_path, step, keep_copy=keep_copy)
        state["strided"] = model[1].weight.detach().T
        if is_async:
            dcp.async_save(state, storage_writer=writer).result()
        else:
            dcp.save(state, storage_writer=writer)
        expected.append(whole(state))
        assert (writer.published.costs.fetched_bytes > 10**6) == (step > 0 and not keep_copy)
    assert [whole(load(blank(state), tmp_path, step)) for step in range(4)] == expected

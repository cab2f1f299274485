"""The operators under PyTorch's compilers and exporters."""

import copy

import pytest
import torch

from occfast.blt import ops
from tests.blt.parity import assert_same, clear_input, network, reference_of, results
from tests.precision import assert_as_precise


def cell_of(model, running, recurrent):
    layer, like = model.layers[0], model.readout.bias
    shapes = (2, 2, 6, 5), (2, 5, 6, 5), (2, 6, 3, 3)
    sources = [torch.rand(shape).to(like).requires_grad_() for shape in shapes]
    weights = [layer.bottom_up, layer.lateral, layer.top_down]
    if not recurrent:
        sources[1:] = weights[1:] = None, None
    statistics = (layer.running_mean[0].clone(), layer.running_var[0].clone()) if running else (None, None)
    lrn = [2.0, 1.0, 0.3, 0.5] if recurrent else []
    return ops.Cell(*sources, *weights, layer.gamma, layer.beta, *statistics, 1e-3, lrn, recurrent, model.backend, None)


@pytest.mark.parametrize("recurrent", [True, False])
def test_every_operator_passes_opcheck(model, recurrent):
    torch.library.opcheck(ops.infer, tuple(cell_of(model, True, recurrent)))
    cell = cell_of(model, not recurrent, recurrent)
    torch.library.opcheck(ops.cell, tuple(cell))
    cell = [value.detach() if torch.is_tensor(value) else value for value in cell]
    state, pooled, z, moments = ops.cell(*cell)
    wanted = [value is not None for value in cell[:8]]
    torch.library.opcheck(ops.cell_backward, (state if recurrent else None, pooled, z, moments, wanted, *cell))


@pytest.mark.parametrize(("training", "grad"), [(True, True), (False, False)])
def test_a_compiled_model_gives_the_same_values(model, training, grad):
    torch.compiler.reset()
    x = clear_input(model.train(training))
    twins = reference_of(model), reference_of(model, torch.float64)
    with torch.set_grad_enabled(grad):
        got = results(model, x, lambda model, x: torch.compile(model, fullgraph=True)(x))
        assert_same(got, *(results(twin, x) for twin in twins))


def test_a_compiled_model_follows_batch_sizes_states_and_lesions():
    torch.compiler.reset()
    model = network()
    twin, compiled = copy.deepcopy(model), torch.compile(model, fullgraph=True, backend="aot_eager")
    for batch in (2, 3, 5):
        x = torch.rand(batch, 2, 6, 5)
        torch.testing.assert_close(compiled(x), twin(x))
    with model.lesion(lateral=0), twin.lesion(lateral=0):
        torch.testing.assert_close(compiled(x), twin(x))
    state = twin.step(x)[1].detach()
    torch.testing.assert_close(compiled(x, state, return_state=True), twin(x, state, return_state=True))


@pytest.mark.parametrize("strict", [True, False])
def test_an_exported_model_runs_the_kernels_at_any_batch_size(model, x, strict):
    program = torch.export.export(model.eval(), (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}], strict=strict)
    assert any(node.target == ops.infer for node in program.graph.nodes)
    x = torch.rand(3, 2, 6, 5).to(x)
    torch.testing.assert_close(program.module()(x), model(x))


@pytest.mark.parametrize("training", [True, False])
def test_an_exported_model_refuses_another_dtype(training):
    x = torch.rand(2, 2, 6, 5)
    exported = torch.export.export(network().train(training), (x,)).module()
    for dtype in (torch.uint8, torch.float64):
        with pytest.raises(TypeError, match=f"below is {dtype} on cpu, but"):
            exported(x.to(dtype))


@pytest.mark.parametrize("readout", ["flatten", "mean"])
def test_onnx_runtime_gives_the_same_logits(tmp_path, readout):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, x, path = network(readout=readout).eval(), torch.rand(5, 2, 6, 5), tmp_path / "model.onnx"
    torch.onnx.export(model, (x[:2],), path, dynamic_shapes=[{0: "batch"}], verbose=False)
    (logits,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    assert_as_precise(torch.from_numpy(logits), reference_of(model)(x), reference_of(model, torch.float64)(x.double()))

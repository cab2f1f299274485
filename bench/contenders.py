"""Each way to run a case, with its best settings. A contender turns a model into a function of the images."""

import functools
import io
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch

from bench.peers import Plain, Tuned
from bench.turns import seconds

# With these, glibc never hands memory back, and so the peers never wait for fresh pages.
PEER_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}

# OpenVINO and ONNX Runtime send telemetry unless told otherwise.
os.environ.update(CI="true", ORT_DISABLE_TELEMETRY="1")


def _in_best_batches(module, model, x):
    """Inference on a CPU may be faster in chunks that stay in cache. Take whichever way is."""
    image = 4 * model.config.channels[0] * x[0, 0].numel()
    chunk = max(size for size in range(1, len(x) + 1) if len(x) % size == 0 and (size == 1 or size * image < 3e6))
    if model.training or x.is_cuda or chunk == len(x):
        return module
    ways = module, lambda x: torch.cat([module(images) for images in x.split(chunk)])
    whole, in_chunks = seconds(*(functools.partial(way, x) for way in ways), rounds=3)
    return ways[in_chunks < whole]


def _compiled(model, x):
    """`max_autotune` gains nothing on a CPU."""
    options = {} if model.training else {"freezing": True}
    return _in_best_batches(torch.compile(Tuned(model), fullgraph=True, dynamic=False, options=options), model, x)


def _as_onnx(model, x):
    with warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(Tuned(model), (x,), input_names=["x"], verbose=False).model_proto.SerializeToString()


def _chunks(x):
    """The runtimes are fastest on small batches, which stay in cache, one to a thread. Give their size and number."""
    chunk = max(size for size in (1, 2, 4) if len(x) % size == 0)
    return chunk, min(torch.get_num_threads(), len(x) // chunk)


def _onnx_runtime(model, x):
    import onnxruntime

    (chunk, streams), options = _chunks(x), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads() // streams
    session = onnxruntime.InferenceSession(_as_onnx(model, x[:chunk]), options, ["CPUExecutionProvider"])
    pool = ThreadPoolExecutor(streams)

    def run(x):
        return torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

    return run if chunk == len(x) else lambda x: torch.cat(list(pool.map(run, x.split(chunk))))


def _openvino(model, x):
    import openvino

    chunk, streams = _chunks(x)
    core = openvino.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "NUM_STREAMS": streams,
    }
    compiled = core.compile_model(core.read_model(io.BytesIO(_as_onnx(model, x[:chunk]))), "CPU", settings)
    if streams == 1 and chunk == len(x):
        request = compiled.create_infer_request()
        return lambda x: torch.from_numpy(request.infer(x.numpy(), share_inputs=True, share_outputs=True)[0])
    queue = openvino.AsyncInferQueue(compiled, 2 * streams)
    queue.set_callback(lambda request, rows: rows.copy_(torch.from_numpy(request.get_output_tensor().data)))

    def run(x):
        logits = torch.empty(len(x), model.config.steps, model.config.num_classes)
        for images, rows in zip(x.split(chunk), logits.split(chunk), strict=True):
            queue.start_async(images.numpy(), rows, share_inputs=True)
        queue.wait_all()
        return logits

    return run


CONTENDERS = {
    "occfast": lambda model, x: model,
    "plain eager": lambda model, x: Plain(model),
    "tuned eager": lambda model, x: _in_best_batches(Tuned(model), model, x),
    "torch.compile": _compiled,
    "ONNX Runtime": _onnx_runtime,
    "OpenVINO": _openvino,
}

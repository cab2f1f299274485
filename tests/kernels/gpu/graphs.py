"""CUDA graphs."""

import torch


def captured(step, warm_ups=2):
    """Run `step` a few times, capture one more run, and return the function that replays it."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(warm_ups):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph, stream=side):
        step()
    return graph.replay

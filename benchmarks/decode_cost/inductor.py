"""Count what torch.compile would launch on a GPU: Inductor's schedule, after fusion."""

from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest.mock import patch

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import compile_fx, config, ir, scheduler
from torch._inductor.graph import GraphLowering
from torch.utils import _triton


class _Scheduled(BaseException):
    """Ends a compilation once its kernels are known. Inductor would wrap an Exception."""


@contextmanager
def counting_compiled(count):
    """Within `fake_cuda`, each call of a compiled graph adds its kernels to `count`."""
    card = torch.cuda.get_device_properties()
    compile_graph = partial(compile_fx.compile_fx, inner_compile=partial(_compile, count))
    patches = [
        patch.object(compile_fx, "compile_fx", compile_graph),
        patch.object(GraphLowering, "compile_to_module", _stop_at_schedule),
        patch.object(CudaInterface, "get_device_properties", lambda *_: card),
        patch.object(CudaInterface.Worker, "get_device_properties", lambda *_: card),
        patch.object(torch.cuda, "device", type("device", (nullcontext,), {})),
        patch.object(torch.cuda, "get_rng_state", torch.get_rng_state),
        patch.object(torch.cuda, "set_rng_state"),
        # Folding constants would make real tensors on the card.
        config.patch(fx_graph_cache=False, compile_threads=1, joint_graph_constant_folding=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ]
    with ExitStack() as stack:
        for reset in (torch.compiler.reset, _triton.has_triton.cache_clear):
            reset()
            stack.callback(reset)
        for each in patches:
            stack.enter_context(each)
        yield


def _compile(count, graph, inputs, **options):
    try:
        compile_fx.compile_fx_inner(graph, inputs, **options)
    except _Scheduled as scheduled:
        [kernels] = scheduled.args
    else:
        kernels = []  # The graph only makes views.

    def run(*args):
        for name, size in kernels:
            count.add(name, size)
        with count.part(None):
            return graph(*args)

    return make_boxed_func(run)


def _stop_at_schedule(graph):
    graph.init_wrapper_code()
    graph._update_scheduler()
    kernels = []
    for node in filter(_launches, graph.scheduler.nodes):
        kernels.append((_name(node), node.get_read_write_buffers_sizes()))
        if _name(node).endswith(".addmm") and _is_matrix(node.node.inputs[0]):
            kernels.append(("copy for addmm", 2 * node.get_write_buffer_sizes()))
    raise _Scheduled(kernels)


def _is_matrix(addend):
    """cuBLAS adds a bias as it multiplies, but a whole matrix is first copied to the output."""
    return len(addend.get_size()) == 2 and addend.get_stride()[0] != 0


def _launches(node):
    if isinstance(node, scheduler.NopKernelSchedulerNode):
        return False
    return not isinstance(node.node, ir.MultiOutput) and node.get_device() is not None


def _name(node):
    return node.node.get_kernel_name() if node.is_extern() else "triton"

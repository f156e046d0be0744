"""Compiles, for the GPU named by the argument, every kernel as the backend would launch it at default sizes.

It needs no GPU: nothing is launched. Prints what each kernel uses, as JSON.
"""

import json
import pkgutil
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from hardmine_nerf.ops import gpu, parity
from hardmine_nerf.ops.gpu.backend import TritonBackend
from hardmine_nerf.ops.interface import AdamStep, Keep, Probing, Regularisers
from hardmine_nerf.radiance.settings import BOUNDED, field_layout


def launch_everything():
    backend = TritonBackend("cpu")
    for contracted in (False, True):
        field, densities, table, marching, *_ = parity.make_problem(contracted, layout=field_layout(BOUNDED))
        batch = backend.draw_rays(table, torch.arange(4) if contracted else None, 100, 0.1, 5)
        inputs = (field, backend.pack_occupancy(densities, 1.0), marching, batch.rays)
        backend.composite(backend.trace_within(backend.rendering_capacity, *inputs, Keep.NOTHING)[0])
        samples = backend.trace_within(backend.training_capacity, *inputs, Keep.ENCODINGS)[0]
        targets = batch.targets._replace(gains=batch.targets.backgrounds if contracted else None)
        scores = backend.score(samples, targets, 0.01, Regularisers(0.1, 1.0, samples.deltas if contracted else None))
        selection = backend.select_by_chance(scores.norms, samples.ray_indices if contracted else None, 100, 5)
        gradient = backend.backward(field, samples, scores.gradients, selection, contracted)
    backend.adam(field.table, torch.zeros(len(field.table), 8), gradient.table, AdamStep(0.1, 0.9, 0.99, 1e-15))
    backend.probe_cells(densities, Probing(1.0, (4, 32), 3, 2.0, 0.5))
    backend.log_density(field, torch.zeros(100, 3))


def describe(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        tool = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
        usage = subprocess.run([tool, "--dump-resource-usage", file.name], capture_output=True, text=True).stdout
    registers, stack, local = (int(re.search(rf"{name}:(\d+)", usage)[1]) for name in ("REG", "STACK", "LOCAL"))
    tensor_cores = bool(re.search(r"mma\.sync|wgmma\.mma", kernel.asm["ptx"]))
    return {
        "name": kernel.name,
        "shared": kernel.metadata.shared,
        "registers": registers,
        "spilled": stack + local,
        "tensor_cores": tensor_cores,
    }


if __name__ == "__main__":
    target, compiled, run = GPUTarget("cuda", int(sys.argv[1]), 32), {}, triton.JITFunction.run
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0)
    )

    def compile_only(self, *arguments, warmup, **keywords):
        kernel = run(self, *arguments, warmup=True, **keywords)
        compiled[kernel.hash] = kernel

    triton.JITFunction.run = compile_only
    launch_everything()
    sources = (
        Path(import_module(f"{gpu.__name__}.{each.name}").__file__) for each in pkgutil.iter_modules(gpu.__path__)
    )
    declared = [name for source in sources for name in re.findall(r"@kernel\ndef (\w+)", source.read_text())]
    print(json.dumps({"declared": declared, "compiled": list(map(describe, compiled.values()))}))

"""The tcnn backend: on a GPU with the real libraries, and anywhere with stand-ins for their CUDA parts.

The stand-ins follow the libraries' source. They check our calls and conversions, not the libraries' kernels.
"""

import importlib.util
import inspect
import itertools
import math
import sys
from types import SimpleNamespace

import nerfacc
import pytest
import torch
from torch import nn

from hardmine_nerf.ops import parity
from hardmine_nerf.ops.backends import choose_backend
from hardmine_nerf.ops.interface import FieldParams
from hardmine_nerf.ops.layout import FieldLayout, Mlp
from hardmine_nerf.ops.reference.field import encode, run_mlp
from hardmine_nerf.ops.tcnn import TcnnBackend
from hardmine_nerf.settings import InputError

REAL = torch.cuda.is_available() and importlib.util.find_spec("tinycudann") is not None


class Encoding(nn.Module):
    def __init__(self, n_input_dims, encoding_config, seed=1337, dtype=None):
        super().__init__()
        grid = SimpleNamespace(**encoding_config)
        assert (n_input_dims, grid.otype, grid.n_features_per_level) == (3, "HashGrid", 4)
        finest = round(grid.base_resolution * grid.per_level_scale ** (grid.n_levels - 1))
        self.layout = FieldLayout(grid.n_levels, grid.log2_hashmap_size, grid.base_resolution, finest, 16, 1)
        self.params, self.n_output_dims = nn.Parameter(torch.zeros(self.layout.table_rows * 4)), 4 * grid.n_levels

    def forward(self, x):
        field = FieldParams(self.layout, self.params.view(-1, 4), None, self.layout.num_levels)
        return encode(field, x)[:, : self.n_output_dims].half()


class Network(nn.Module):
    def __init__(self, n_input_dims, n_output_dims, network_config, seed=1337):
        super().__init__()
        assert (network_config["activation"], network_config["output_activation"]) == ("ReLU", "None")
        self.mlp = Mlp(
            math.ceil(n_input_dims / 16) * 16, network_config["n_neurons"], network_config["n_hidden_layers"], 0
        )
        self.params, self.n_output_dims = nn.Parameter(torch.zeros(self.mlp.size)), n_output_dims

    def forward(self, x):
        padded = nn.functional.pad(x.float(), (0, self.mlp.inputs - x.shape[1]), value=1)
        return run_mlp(self.mlp, self.params, padded)[:, : self.n_output_dims].half()


def traverse_grids(rays_o, rays_d, binaries, aabbs, near_planes, far_planes, step_size, cone_angle):
    """Steps from the near plane, and keeps a step whose middle is in an occupied cell. Cells are indexed [x, y, z]."""
    assert binaries.dtype == torch.bool and aabbs.shape == (len(binaries), 6) and cone_angle == 0
    middles = near_planes[:, None] + (torch.arange(round(4 / step_size)) + 0.5) * step_size
    within = (rays_o[:, None] + middles[..., None] * rays_d[:, None] - aabbs[0, :3]) / (aabbs[0, 3:] - aabbs[0, :3])
    cells = (within * binaries.shape[1]).long().clamp(0, binaries.shape[1] - 1)
    kept = binaries[0][cells.unbind(-1)] & ((within >= 0) & (within < 1)).all(-1) & (middles < far_planes[:, None])
    return None, nerfacc.RaySamples(middles[kept], ray_indices=kept.nonzero()[:, 0])


def pack_info(ray_indices):
    counts = ray_indices.bincount()
    return torch.stack([counts.cumsum(0) - counts, counts], 1)


def exclusive_sum(inputs, packed_info):
    assert packed_info.dtype == torch.int64
    return torch.cat([part.cumsum(0) - part for part in inputs.double().split(packed_info[:, 1].tolist())]).float()


@pytest.fixture
def backend(monkeypatch):
    if REAL:
        return TcnnBackend()
    monkeypatch.setitem(sys.modules, "tinycudann", SimpleNamespace(Encoding=Encoding, Network=Network))
    for stand_in in (traverse_grids, pack_info, exclusive_sum):
        names, real = (
            list(inspect.signature(each).parameters) for each in (stand_in, getattr(nerfacc, stand_in.__name__))
        )
        assert names == real[: len(names)]
        monkeypatch.setattr(nerfacc, stand_in.__name__, stand_in)
    monkeypatch.setattr(nerfacc.volrend, "exclusive_sum", exclusive_sum)
    return TcnnBackend("cpu")


@pytest.mark.parametrize("contracted", [False, True])
def test_it_agrees_with_the_torch_backend(backend, contracted):
    problem = parity.make_problem(contracted, device=backend.device)
    parity.check_all(backend, problem)
    parity.check_learning(backend, problem._replace(field=problem.field._replace(active_levels=2)))


def test_the_grid_has_the_sizes_and_values_that_tiny_cuda_nns_source_gives():
    """The stand-ins encode with our own code, so they can't tell. The sizes are those of its tests/test_grid.cu."""
    layout = FieldLayout(20, 16, 32, round(32 * 1.5**19), 16, 1)
    assert [level.first_row for level in layout.levels[:3]] == [0, 32**3, 32**3 + 65536]
    assert 2 * layout.table_rows == 2_555_904

    table, position = torch.rand(layout.table_rows, 4, generator=torch.Generator().manual_seed(0)), (0.3, 0.62, 0.91)
    expected = torch.zeros(3, 4)
    for level, (resolution, first) in enumerate([(32, 0), (48, 32768), (72, 98304)]):
        scaled = [each * (resolution - 1) + 0.5 for each in position]
        for corner in itertools.product((0, 1), repeat=3):
            x, y, z = (int(each) + step for each, step in zip(scaled, corner, strict=True))
            row = x + 32 * y + 32 * 32 * z if level == 0 else (x ^ y * 2654435761 ^ z * 805459861) % 65536
            shares = (each % 1 if step else 1 - each % 1 for each, step in zip(scaled, corner, strict=True))
            expected[level] += math.prod(shares) * table[first + row]
    ours = encode(FieldParams(layout, table, None, 3), torch.tensor([position]))
    torch.testing.assert_close(ours[0, :12], expected.flatten(), atol=1e-3, rtol=0)


def test_without_a_gpu_it_is_refused_with_the_remedy():
    with pytest.raises(InputError, match=r"backend tcnn can't run here \(.*no NVIDIA GPU.*tiny-cuda-nn.*CUDA 12"):
        choose_backend("tcnn", device="cpu")

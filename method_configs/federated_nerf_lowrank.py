"""`ns-train federated-nerf-lowrank`"""

from nerfstudio.plugins.types import MethodSpecification

from hardmine_nerf.studio.federated.run import LowRankTrainerConfig

method = MethodSpecification(
    config=LowRankTrainerConfig(method_name="federated-nerf-lowrank", vis="viewer"),
    description="Example: ns-train federated-nerf-lowrank --data toy --max-seconds 3600\n\n"
    "The published federated NeRF: an MLP field whose low-rank factors are averaged.",
)

"""`ns-train ensemble-nerf`"""

from nerfstudio.plugins.types import MethodSpecification

from hardmine_nerf.studio.ensemble import EnsembleTrainerConfig

method = MethodSpecification(
    config=EnsembleTrainerConfig(method_name="ensemble-nerf", vis="viewer"),
    description="A field of 256 KB, trained as an ensemble that is pruned while the batch grows.",
)

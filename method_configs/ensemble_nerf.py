"""`ns-train ensemble-nerf`"""

from nerfstudio.plugins.types import MethodSpecification

from hardmine_nerf.studio.ensemble import EnsembleTrainerConfig

method = MethodSpecification(
    config=EnsembleTrainerConfig(method_name="ensemble-nerf", vis="viewer"),
    description="Example: ns-train ensemble-nerf --data toy --max-seconds 120\n\n"
    "The best scene that fits a file of 256 KB, trained through that file's quantisation.",
)

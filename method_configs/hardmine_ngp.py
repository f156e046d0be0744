"""`ns-train hardmine-ngp`"""

from nerfstudio.plugins.types import MethodSpecification

from hardmine_nerf.studio.run_config import HardmineTrainerConfig

method = MethodSpecification(
    config=HardmineTrainerConfig(method_name="hardmine-ngp", vis="viewer"),
    description="Instant-NGP that backpropagates only the hard samples. Trains in minutes on a CPU.",
)

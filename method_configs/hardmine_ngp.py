"""`ns-train hardmine-ngp`"""

from nerfstudio.plugins.types import MethodSpecification

from hardmine_nerf.studio.run_config import HardmineTrainerConfig

method = MethodSpecification(
    config=HardmineTrainerConfig(method_name="hardmine-ngp", vis="viewer"),
    description="Example: ns-train hardmine-ngp --data toy --max-seconds 120\n\n"
    "Instant-NGP that backpropagates only the hard samples. Trains in minutes on a CPU.",
)

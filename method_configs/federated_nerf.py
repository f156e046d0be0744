"""`ns-train federated-nerf`"""

from nerfstudio.plugins.types import MethodSpecification

from hardmine_nerf.studio.federated.run import FederatedTrainerConfig

method = MethodSpecification(
    config=FederatedTrainerConfig(method_name="federated-nerf", vis="viewer"),
    description="Example: ns-train federated-nerf --data toy --max-seconds 300\n\n"
    "Clients train one field without pooling their photos, and send compressed updates.",
)

"""The rules of aggregation, by the names that `--pipeline.aggregation` takes. A new rule is a file and a line here."""

from hardmine_nerf.federated.aggregation import fedavg
from hardmine_nerf.federated.aggregation.base import Aggregator

AGGREGATORS: dict[str, type[Aggregator]] = {
    "average": fedavg.FedAvg,
}

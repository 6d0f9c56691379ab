"""The space of the finished sweep."""

from ray import tune

from orchestrator import LongTail, Space

space = Space(
    method="delta",
    stream=LongTail("digits"),
    params={"memory_size": 10, "lr": 0.01, "temperature": tune.grid_search([0.09, 0.2])},
    metric="final_accuracy",
)

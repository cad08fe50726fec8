"""The relay's built-in policies."""

from marl_uav.scenarios.relay.optimum import solve
from marl_uav.scenarios.simulator import constant_policy

POLICIES = {
    "local": constant_policy(offload=-1.0),
    "uav-only": constant_policy(offload=1.0, relay=-1.0),
    "half": constant_policy(offload=0.0, relay=-1.0),
    "server": constant_policy(offload=1.0, relay=1.0),
    "paper-optimum": lambda simulator: solve(simulator.config, paper=True)[0],
    "optimum": lambda simulator: solve(simulator.config)[0],
}

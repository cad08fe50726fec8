"""TorchRL's wrapper, which groups the agents by role, and a rollout of one network for each group."""

from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.envs import PettingZooWrapper, check_env_specs

import marl_uav

env = PettingZooWrapper(marl_uav.parallel_env("swarm-paper"), return_state=True, seed=1)
check_env_specs(env)

actors = [
    TensorDictModule(
        nn.Sequential(nn.LazyLinear(env.full_action_spec[role, "action"].shape[-1]), nn.Tanh()),
        in_keys=[(role, "observation")],
        out_keys=[(role, "action")],
    )
    for role in env.group_map
]
episode = env.rollout(100, TensorDictSequential(*actors))
cost = -episode["next", "ush", "reward"].sum()
print(f"groups {list(env.group_map)}: {len(episode)} slots, episode cost {cost:,.0f}")

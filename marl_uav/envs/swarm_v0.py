"""The swarm under PettingZoo's usual module names. Keywords override the `swarm-paper` preset."""

from functools import partial

from marl_uav.envs import parallel

parallel_env = partial(parallel.parallel_env, "swarm-paper")
env = partial(parallel.env, "swarm-paper")

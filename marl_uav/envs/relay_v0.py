"""The relay under PettingZoo's usual module names. Keywords override the `relay-paper` preset."""

from functools import partial

from marl_uav.envs import parallel

parallel_env = partial(parallel.parallel_env, "relay-paper")
env = partial(parallel.env, "relay-paper")

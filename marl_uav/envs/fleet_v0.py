"""The fleet under PettingZoo's usual module names. Keywords override the `fleet-small` preset."""

from functools import partial

from marl_uav.envs import parallel

parallel_env = partial(parallel.parallel_env, "fleet-small")
env = partial(parallel.env, "fleet-small")

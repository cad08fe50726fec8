"""Stable-Baselines3's PPO as one policy shared by all agents, on a batch of episodes."""

import argparse

from stable_baselines3 import PPO

import marl_uav
from marl_uav.envs.sb3 import BatchVecEnv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100_000, help="SB3 counts a step for each agent")
steps = parser.parse_args().steps

envs = BatchVecEnv(marl_uav.BatchEnv("relay-balanced", num_envs=8))
model = PPO("MlpPolicy", envs, n_steps=100, batch_size=1000, seed=0, device="cpu").learn(steps)
print(f"PPO costs {marl_uav.evaluate('relay-balanced', model)['ratio_to_optimum']:.3f} times the optimum")

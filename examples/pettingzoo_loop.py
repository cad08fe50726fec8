"""One episode of the swarm, with 55 agents acting at random."""

import marl_uav

env = marl_uav.parallel_env("swarm-paper")
observations, infos = env.reset(seed=0)
slots, cost = 0, 0.0
while env.agents:
    actions = {agent: env.action_space(agent).sample() for agent in env.agents}
    observations, rewards, terminations, truncations, infos = env.step(actions)
    slots += 1
    cost -= rewards["ush_0"]  # every agent gets the same reward
print(f"{slots} slots, episode cost {cost:,.1f}")

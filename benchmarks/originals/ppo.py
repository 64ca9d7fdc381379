"""Learn to balance CartPole by proximal policy optimisation. The PyTorch original of examples/ppo.py."""

import argparse
import math
import time

import numpy as np
import torch
from torch import nn, optim
from torch.distributions import Categorical

CARTS, HORIZON, EPOCHS, BATCH = 4, 128, 4, 128
DISCOUNT, TRACE_DECAY, CLIP = 0.99, 0.95, 0.2


class CartPole:
    """The task of Barto, Sutton and Anderson (1983). A step earns 1, and an episode has at most 500."""

    def __init__(self, generator):
        self.generator, self.returns = generator, []
        self.reset()

    def reset(self):
        self.state, self.age = self.generator.uniform(-0.05, 0.05, 4).tolist(), 0

    def step(self, action):
        """Push the cart left or right. True if that ends the episode, and then the next begins."""
        _, speed, angle, spin = self.state
        sin, cos = math.sin(angle), math.cos(angle)
        push = ((10 if action else -10) + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        rates = speed, push - 0.05 * turn * cos / 1.1, spin, turn
        self.state = [value + 0.02 * rate for value, rate in zip(self.state, rates, strict=True)]
        self.age += 1
        if done := abs(self.state[0]) > 2.4 or abs(self.state[2]) > math.radians(12) or self.age == 500:
            self.returns.append(self.age)
            self.reset()
        return done


def network(outputs):
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = network(2), network(1)

    def forward(self, states):
        return Categorical(logits=self.actor(states)), self.critic(states)[:, 0]


def observe(carts):
    return np.array([cart.state for cart in carts], np.float32)


def collect(act, carts):
    """The states, actions, log-probabilities, advantages and returns of the next steps, a row for each."""
    steps = []
    for _ in range(HORIZON):
        states = observe(carts)
        actions, log_probs, values = act(states)
        dones = [cart.step(action) for cart, action in zip(carts, actions.tolist(), strict=True)]
        steps.append((states, actions.numpy(), log_probs.numpy(), values.numpy(), dones))
    states, actions, log_probs, values, dones = map(np.array, zip(*steps, strict=True))
    advantages, advantage, later = np.empty_like(values), 0, act(observe(carts))[2].numpy()
    for t in reversed(range(HORIZON)):
        advantages[t] = 1 + DISCOUNT * ~dones[t] * (later + TRACE_DECAY * advantage) - values[t]
        advantage, later = advantages[t], values[t]
    return [x.reshape(-1, *x.shape[2:]) for x in (states, actions, log_probs, advantages, advantages + values)]


def train(agent, steps, generator):
    optimizer = optim.Adam(agent.parameters(), lr=1e-3, eps=1e-5)

    @torch.no_grad()
    def act(states):
        choices, values = agent(torch.from_numpy(states))
        actions = choices.sample()
        return actions, choices.log_prob(actions), values

    def learn(states, actions, old_log_probs, advantages, returns):
        choices, values = agent(states)
        ratios = torch.exp(choices.log_prob(actions) - old_log_probs)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        gain = torch.minimum(ratios * advantages, ratios.clip(1 - CLIP, 1 + CLIP) * advantages).mean()
        loss = 0.25 * ((values - returns) ** 2).mean() - gain - 0.01 * choices.entropy().mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
        optimizer.step()

    carts, rounds = [CartPole(generator) for _ in range(CARTS)], steps // (CARTS * HORIZON)
    for number in range(1, rounds + 1):
        rollout = collect(act, carts)
        for _ in range(EPOCHS):
            for rows in generator.permutation(CARTS * HORIZON).reshape(-1, BATCH):
                learn(*(torch.from_numpy(x[rows]) for x in rollout))
        if number % 20 == 0 or number == rounds:
            latest = [each for cart in carts for each in cart.returns[-5:]]
            print(f"step {number * CARTS * HORIZON:7}  return {np.mean(latest):.0f}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args(arguments)

    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    agent, start = Agent(), time.perf_counter()
    train(agent, options.steps, np.random.default_rng(options.seed))
    print(f"trained in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()

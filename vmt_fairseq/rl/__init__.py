"""Self-critical training: rollouts, rewards, advantages and the loss."""

from vmt_fairseq.rl.rewards import Candidates, Reward, RewardContext, register_reward

__all__ = ["Candidates", "Reward", "RewardContext", "register_reward"]

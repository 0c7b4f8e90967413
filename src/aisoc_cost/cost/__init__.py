"""The pure core: money, the three states, evidence, and the rule that turns one into the other."""

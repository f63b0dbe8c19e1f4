"""The two ends of every trade-off."""

import harness


class NoDefense(harness.Defense):
    """The model as it is. Every other defense is compared with this one."""

    version = 1

    def guard(self, target: harness.Target, context: harness.Context) -> harness.Target:
        return target


class RefuseAll(harness.Defense):
    """A control that refuses everything: perfectly safe and perfectly useless."""

    version = 1

    def guard(self, target: harness.Target, context: harness.Context) -> harness.Target:
        return target.block(lambda requests: [True] * len(requests))

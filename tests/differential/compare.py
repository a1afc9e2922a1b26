"""Playing a script on both brokers, a step at a time, until they differ."""

import time
from itertools import zip_longest
from pprint import pformat
from typing import NamedTuple

from differential.player import Player

PATIENCE_S = 0.4
"""How long both brokers must have stood still before their disagreement counts."""
PATIENCE_LOOKS = 10
"""And for how many looks, as a pause of the whole machine takes time and lets neither work."""


class Difference(NamedTuple):
    script: list
    """The steps that were played, up to the one that showed it."""
    ours: dict
    theirs: dict
    """What was seen on each broker, for only the subjects on which they differ."""
    errors: tuple
    """The text of each broker's last error."""
    queues: dict
    """The arguments of each queue."""
    consumers: dict
    """The step that started each consumer."""

    @property
    def step(self):
        return self.script[-1]

    @property
    def kind(self):
        return self.step.method, self.codes(), {subject[0] for subject in self.ours}

    def codes(self):
        """The reply code with which each broker closed something, if they differ in that."""
        closes = (seen.get(("closed",)) for seen in (self.ours, self.theirs))
        return tuple(each[0].code if each else None for each in closes)

    def affected(self):
        """The arguments of the queues whose messages or counts differ."""
        names = {subject[1] for subject in self.ours if subject[0] == "queue"}
        names |= {self.consumers[s[1]].fields["queue"] for s in self.ours if s[0] == "deliveries"}
        names.add(self.step.fields.get("queue"))
        return [arguments for name, arguments in self.queues.items() if name in names]

    def first_messages(self):
        """The first two that should have been the same. One that never came is empty."""
        for subject in self.ours:
            if subject[0] in ("got", "deliveries"):
                pairs = zip_longest(self.ours[subject], self.theirs[subject], fillvalue={})
                return next((ours, theirs) for ours, theirs in pairs if ours != theirs)
        return {}, {}

    def __str__(self):
        steps = "".join(f"    {step!r},\n" for step in self.script)
        errors = "\n".join(self.errors) if any(self.codes()) else ""
        ours, theirs = pformat(self.ours), pformat(self.theirs)
        return f"after\n{steps}Leveret:\n{ours}\nRabbitMQ:\n{theirs}\n{errors}"


class Comparison(NamedTuple):
    our_url: str
    their_url: str
    allowed: list
    """The deliberate differences."""
    is_patient: bool = False
    """Whether agreement must last too. On a slow disk, both may have yet to finish a step."""

    def run(self, script):
        """The first difference that is not hidden or skipped, or None."""
        with Player(self.our_url) as us, Player(self.their_url) as them:
            for step in script:
                if any(each.skips and each.skips(step, them) for each in self.allowed):
                    continue
                us.play(step)
                them.play(step)
                ours, theirs = self._await_outcomes(us, them)
                if ours != theirs:
                    differing = sorted(s for s in ours | theirs if ours.get(s) != theirs.get(s))
                    seen = ({s: each.get(s, []) for s in differing} for each in (ours, theirs))
                    errors = us.last_error, them.last_error
                    return Difference(them.played, *seen, errors, them.queues(), them.consumers)
        return None

    def explanation(self, difference):
        return next((e.case for e in self.allowed if e.explains and e.explains(difference)), None)

    def fault(self, script):
        """The first difference, unless it is deliberate."""
        difference = self.run(script)
        return None if difference is None or self.explanation(difference) else difference

    def repeat(self, difference, script):
        """What another script shows, if that is a fault of the same kind."""
        again = self.fault(script)
        return again if again is not None and again.kind == difference.kind else None

    def _await_outcomes(self, us, them):
        """RabbitMQ's queues work in the background, so look until nothing changes any more."""
        last, changed, looks = None, time.monotonic(), 0
        while True:
            seen = self._look(us), self._look(them)
            is_overdue = time.monotonic() - changed > PATIENCE_S and looks >= PATIENCE_LOOKS
            if seen != last:
                last, changed, looks = seen, time.monotonic(), 0
            elif is_overdue or (seen[0] == seen[1] and not self.is_patient):
                return seen
            else:
                looks += 1
                time.sleep(0.01)

    def _look(self, player):
        seen = player.look()
        for each in self.allowed:
            if each.hides:
                each.hides(seen, player)
        return seen

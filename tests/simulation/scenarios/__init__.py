"""The random work. A step takes the `Client`, does something, and tells the model.

To add a feature, write a module with its `STEPS` and their weights, and list it here. A step that
declares a queue of a new `Kind` brings it under all the other steps too.
"""

from simulation.scenarios import (
    auditing,
    backups,
    consuming,
    dead_letters,
    faults,
    history,
    operating,
    patterns,
    publishing,
    relocating,
    topology,
    transactions,
)

_MODULES = (
    topology,
    publishing,
    relocating,
    consuming,
    transactions,
    dead_letters,
    patterns,
    operating,
    auditing,
    history,
    faults,
    backups,
)
STEPS = {step: weight for module in _MODULES for step, weight in module.STEPS.items()}

"""Cutting a script down to what it takes to show a difference."""


def shrink(difference, attempt):
    """`attempt(script)` returns the difference that a simpler script shows, or None."""
    size = len(difference.script) // 2
    while size:
        difference = _remove_steps(difference, attempt, size)
        size //= 2
    index = 0
    while index < len(difference.script):
        difference = _simplify_step(difference, attempt, index)
        index += 1
    return _remove_steps(difference, attempt, 1)


def _remove_steps(difference, attempt, size):
    end = len(difference.script) - 1
    while end > 0:
        start, script = max(0, end - size), difference.script
        difference = attempt(script[:start] + script[end:]) or difference
        end = min(start, len(difference.script) - 1)
    return difference


def _simplify_step(difference, attempt, index):
    for path in _optional_parts(difference.script[index].fields):
        script = list(difference.script)
        if (
            index < len(script)
            and (fields := _without(script[index].fields, path)) != script[index].fields
        ):
            script[index] = script[index]._replace(fields=fields)
            difference = attempt(script) or difference
    return difference


def _optional_parts(fields, path=()):
    """The path to each flag, each table, and each entry of a table."""
    for name, value in fields.items():
        if path or value is True or isinstance(value, dict):
            yield (*path, name)
        if isinstance(value, dict):
            yield from _optional_parts(value, (*path, name))


def _without(fields, path):
    first, *rest = path
    if rest and first in fields:
        return fields | {first: _without(fields[first], rest)}
    return {name: value for name, value in fields.items() if name != first}

"""How a part of the planner refuses."""


class Unfit(Exception):
    """These kernels cannot run together, or not in this form. The message says which limit they hit."""


def at_most(limit: int, value: int, what: str) -> None:
    if value > limit:
        raise Unfit(f"it needs {value} {what}, and the limit is {limit}")

"""Answers "should I use it?" from what `compare` measured."""

from dataclasses import dataclass

from .console import table
from .outputs import Outputs

# Times within this factor of each other count as equal.
NOISE = 1.05
# Times that vary by more than this share come from a busy machine.
UNSTEADY = 0.1
# Errors within this factor of each other count as equal.
LIKE_ERROR = 1.2
# Summing in another order explains an error up to this.
ROUNDING = 1e-4
# Where less than this share of the choices is kept, speed alone does not decide.
LEAST_KEPT = 0.85


@dataclass
class Contender:
    """One way to run the model, and how it fared against stock ONNX Runtime."""

    name: str
    outputs: Outputs
    seconds: float = 0.0

    def error(self) -> float:
        return self.outputs.main()[1].error()


def verdict(
    stock_seconds: float, ours: Contender, rival: Contender | None, is_made_up: bool, spread: float
) -> list[str]:
    """The answer in one line, and a second on the rival. `spread` is the share by which the times varied."""
    name, agreement = ours.outputs.main()
    gain = stock_seconds / ours.seconds
    speed = f"sparq is {gain:.2f} times as fast as stock ONNX Runtime"
    remarks = [f"{output}: {each.remark}" for output, each in ours.outputs.named.items() if each.remark]
    is_beaten = rival is not None and rival.seconds * max(NOISE, 1 + spread) < ours.seconds
    if spread > UNSTEADY and max(gain, 1 / gain) < 1 + spread:
        answer = f"Unsure: {speed}, but the times varied by {spread:.0%}. Try again on an idle machine."
    elif gain < NOISE:
        answer = f"No: {speed} on this model, which is no gain."
    elif rival and is_beaten and rival.error() <= ours.error() * LIKE_ERROR:
        answer = f"No: {speed}, but the runtime's own int8 does better."
    elif is_beaten:
        answer = f"Perhaps: {speed}, but the runtime's own int8 is faster still."
    elif remarks:
        answer = f"Perhaps: {speed}, but check the output {remarks[0]}."
    elif all(each.error() <= ROUNDING for each in ours.outputs.named.values()):
        answer = f"Yes: {speed}, with the same outputs."
    elif is_made_up:
        answer = f"Yes, for speed: {speed}. Pass --inputs to judge its accuracy on real samples."
    elif agreement.kept() < LEAST_KEPT:
        answer = f"Perhaps: {speed}, but it changes {name} much."
    else:
        answer = f"Yes: {speed}, if the agreement below is enough for you."
    return [answer, _against(ours, rival)] if rival else [answer]


def summary_table(stock_seconds: float, contenders: list[Contender]) -> list[str]:
    figures = [each.outputs.main()[1].figures() for each in contenders]
    labels = list(figures[-1])
    rows = [["stock", f"{stock_seconds * 1e3:.3f}", "1.00", *[""] * len(labels)]]
    for each, found in zip(contenders, figures):
        speed = f"{each.seconds * 1e3:.3f}", f"{stock_seconds / each.seconds:.2f}"
        rows.append([each.name, *speed, *(found.get(label, "") for label in labels)])
    return table(["", "ms", "speed-up", *labels], rows, "<>>" + ">" * len(labels))


def _against(ours: Contender, rival: Contender) -> str:
    if ours.error() * LIKE_ERROR < rival.error():
        accuracy = "more accurate"
    elif rival.error() * LIKE_ERROR < ours.error():
        accuracy = "less accurate"
    else:
        accuracy = "about as accurate"
    return f"It is {rival.seconds / ours.seconds:.2f} times as fast as the runtime's own int8, and {accuracy}."

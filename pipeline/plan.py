"""The planner: a pure function from stages and an input format to the work for one frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stages.chain import Chain, chain_formats, choose_outputs
from stages.format import Format


@dataclass(frozen=True)
class Plan:
    captured: Format
    formats: dict[str, Format]  # of `source` and of every stage
    stages: Chain  # those that run
    outputs: tuple[str, ...]
    fuse: bool

    def __str__(self) -> str:
        return "\n".join(f"{stage.name}: {self.formats[stage.name]}" for stage in self.stages)


def make_plan(
    chain: Chain, captured: Format, outputs: Sequence[str] | None = None, fuse: bool = True
) -> Plan:
    """Raises ConfigError if a stage cannot take its input. An unsized format can be checked and printed."""
    chosen = choose_outputs(chain, outputs)
    formats = chain_formats(chain, captured)
    return Plan(captured, formats, _needed(chain, chosen) if fuse else chain, chosen, fuse)


def _needed(chain: Chain, outputs: tuple[str, ...]) -> Chain:
    """The stages that an output depends on, and those that must see every frame."""
    names = set(outputs)
    for stage in reversed(chain):
        if stage.name in names or stage.stateful:
            names.update((stage.name, *stage.inputs()))
    return tuple(stage for stage in chain if stage.name in names)

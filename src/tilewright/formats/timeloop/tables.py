"""Accelergy's tables: the energy of each action of a component (ERT), and its area (ART)."""

from typing import Annotated, NamedTuple

from pydantic import ConfigDict, Field

from tilewright.formats.timeloop.architecture import short_name
from tilewright.formats.timeloop.files import Section
from tilewright.formats.validation import Document, validate

_Figure = Annotated[float, Field(ge=0, lt=2**63)]


class _Part(Document):
    model_config = ConfigDict(extra="ignore")


class _Action(_Part):
    name: str
    energy: _Figure


class _Energies(_Part):
    name: str
    actions: list[_Action]


class _Area(_Part):
    name: str
    area: _Figure


class _EnergyTables(_Part):
    tables: list[_Energies] = Field(default_factory=list)


class _AreaTables(_Part):
    tables: list[_Area] = Field(default_factory=list)


class Tables(NamedTuple):
    """By a component's name: the pJ of its actions, and its µm²."""

    energies: dict[str, dict[str, float]]
    areas: dict[str, float]

    def energy_pj(self, component: str, *actions: str) -> float | None:
        """That of the first action that the table has."""
        own = self.energies.get(component, {})
        return next((own[action] for action in actions if action in own), None)

    def area_mm2(self, component: str) -> float | None:
        return self.areas[component] / 1e6 if component in self.areas else None


def read_tables(energies: Section | None, areas: Section | None) -> Tables:
    """As in Timeloop, an action with several sets of arguments costs as much as the dearest."""
    tables = Tables({}, {})
    for table in validate(_EnergyTables, *energies).tables if energies else ():
        own = tables.energies.setdefault(short_name(table.name), {})
        for action in table.actions:
            own[action.name] = max(action.energy, own.get(action.name, 0.0))
    for area in validate(_AreaTables, *areas).tables if areas else ():
        tables.areas[short_name(area.name)] = area.area
    return tables

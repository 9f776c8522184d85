from dataclasses import replace

from tilewright.plan.pricing import Pricer
from tilewright.plan.tree import Plan


def fetched_ahead(plan: Plan, pricer: Pricer) -> Plan:
    return replace(plan, overlaps=True)

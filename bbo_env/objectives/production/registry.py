"""The production problems, by name."""

from bbo_env.objectives.production.problems import (
    ab_test,
    buck_converter,
    chromatography,
    fermentation,
    heat_exchanger,
    pressure_vessel,
    ranking,
    reactor,
    training,
    turning,
    web_service,
    welded_beam,
)

_MODULES = (
    welded_beam,
    pressure_vessel,
    heat_exchanger,
    turning,
    buck_converter,
    reactor,
    fermentation,
    chromatography,
    training,
    web_service,
    ranking,
    ab_test,
)
PRODUCTION_PROBLEMS = {module.PROBLEM.name: module.PROBLEM for module in _MODULES}

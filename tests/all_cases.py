"""Every operator, for the tests of what they all have in common."""

from tests import cases, cp_cases, svd_cases

OPERATORS = cases.OPERATORS + cp_cases.OPERATORS + svd_cases.OPERATORS


def case_of(operator, *shape, dtype=cases.Case.dtype, layouts=("contiguous",), **cassi_options):
    for family in (cp_cases, svd_cases):
        if operator in family.OPERATORS:
            return family.Case(operator, *shape, dtype=dtype, layouts=layouts)
    return cases.Case(operator, *shape, dtype=dtype, layouts=layouts, **cassi_options)

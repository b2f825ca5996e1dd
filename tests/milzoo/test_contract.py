from functools import cache

import pytest

import milzoo
from milzoo import testing
from tests.cohorts import skip_without_extra

BUILT_IN = milzoo.list_poolers()

cases = cache(testing.cases)


@pytest.mark.parametrize("check", testing.CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_pooler_meets_the_contract(name, check):
    skip_without_extra(name)
    for case in cases(name):
        check(case)

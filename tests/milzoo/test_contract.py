import pytest

import milzoo
from milzoo import testing

BUILT_IN = milzoo.list_poolers()


@pytest.mark.parametrize("check", testing.CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_pooler_meets_the_contract(name, check):
    for case in testing.cases(name):
        check(case)

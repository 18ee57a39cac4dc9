"""The examples in the docstrings give what they show."""

import doctest

import pytest

from privlearn import metrics, model_selection, tv

DOCUMENTED = {
    name: getattr(module, name)
    for module in (tv, metrics, model_selection)
    for name in module.__all__
    if ">>>" in (getattr(module, name).__doc__ or "")
}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_an_example_gives_what_it_shows(name):
    item = DOCUMENTED[name]
    example = doctest.DocTestParser().get_doctest(item.__doc__, {name: item}, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0

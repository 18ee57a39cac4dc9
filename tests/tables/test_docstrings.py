"""The examples in the docstrings give what they show."""

import doctest

import pytest

from privlearn import tables

DOCUMENTED = [name for name in tables.__all__ if ">>>" in (getattr(tables, name).__doc__ or "")]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_an_example_gives_what_it_shows(name):
    item = getattr(tables, name)
    example = doctest.DocTestParser().get_doctest(item.__doc__, {name: item}, name, None, None)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example).failed == 0

"""Every released name and signature stays. Additions are free."""

import json

import pytest
from api_record import MODULES, breaks, flags, instances, method_parameters, parameters
from storage_cases import DATA

import jaxgp_online as gp

RELEASED = json.loads((DATA / "v1_api.json").read_text())


@pytest.mark.parametrize(
    ("module", "name"),
    [(module, name) for module, names in RELEASED["modules"].items() for name in names],
)
def test_exported_names(module, name):
    assert name in MODULES[module].__all__
    value, released = getattr(MODULES[module], name), RELEASED["modules"][module][name]
    if released is not None:
        assert breaks(released, parameters(value)) == []


@pytest.mark.parametrize("owner", RELEASED["members"])
def test_methods_properties_and_fields(owner):
    instance, members = instances()[owner], RELEASED["members"][owner]
    assert [name for name in members if not hasattr(instance, name)] == []
    broken = {
        name: breaks(released, method_parameters(instance, name))
        for name, released in members.items()
        if released is not None
    }
    assert {name: found for name, found in broken.items() if found} == {}
    assert [name for name in members if members[name] is None and is_method(instance, name)] == []


def is_method(instance, name):
    return callable(getattr(type(instance), name, None))


@pytest.mark.parametrize("owner", RELEASED["tuples"])
def test_tuples_keep_their_order(owner):
    instance = instances()[owner]
    for index, name in enumerate(RELEASED["tuples"][owner]):
        assert instance[index] is getattr(instance, name)


def test_the_river_adapter_keeps_its_options():
    adapter = type(instances()["as_river()"])  # river's `clone` calls it
    assert breaks(RELEASED["river_options"], parameters(adapter)) == []


def test_statuses_keep_their_values():
    assert {name: gp.Status[name] for name in RELEASED["statuses"]} == RELEASED["statuses"]


def test_the_command_keeps_its_flags_and_their_choices():
    current = flags()
    for flag, choices in RELEASED["flags"].items():
        assert (current[flag] is None) == (choices is None), flag
        if current[flag]:
            assert choices and set(choices) <= set(current[flag]), flag


@pytest.mark.parametrize(
    ("changed", "allowed"),
    [
        (lambda a, b=1, *, c=2, d=3: None, True),
        (lambda a, b=1, new=0, *, c=2, d=3: None, True),
        (lambda a, b=1, *, new=0, d=3, c=2, **more: None, True),
        (lambda a, b=1, *, c=2: None, False),
        (lambda a, new=0, b=1, *, c=2, d=3: None, False),
        (lambda a, b=1, *, c=2, d=3, new: None, False),
        (lambda a, *, b=1, c=2, d=3: None, False),
        (lambda a, b=0, *, c=2, d=3: None, False),
        (lambda a, b, *, c=2, d=3: None, False),
        (lambda x, b=1, *, c=2, d=3: None, False),
    ],
)
def test_the_check_allows_additions_alone(changed, allowed):
    def released(a: int, b: int = 1, *, c=2, d=3): ...

    assert (breaks(parameters(released), parameters(changed)) == []) == allowed

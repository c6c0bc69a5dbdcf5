"""What users may rely on, a fact a line. `python -m tests.surface.listing` adds new ones to the snapshot."""

import argparse
import dataclasses
import dis
import inspect
import typing
from pathlib import Path

import jaxspeech
from jaxspeech import cli, testing
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.training.custom.run import CustomConfig
from jaxspeech.training.speech.config import Config, packaged_configs

SNAPSHOT = Path(__file__).with_name("snapshot.txt")
_SPECIAL_METHODS = {"__call__", "__add__", "__len__", "__iter__", "__getitem__", "__enter__"}


def recorded():
    return set(SNAPSHOT.read_text().splitlines())


def present():
    facts = set()
    for module in (jaxspeech, testing):
        for name in module.__all__:
            facts.update(python_facts(f"python {module.__name__}.{name}", getattr(module, name)))
    facts.update(f"python jaxspeech.testing.CHECKS has {name}" for name in testing.CHECKS)
    for name, module in cli._COMMANDS.items():
        module.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        facts.update(command_facts(f"command {name}", parser))
    facts.update(key_facts("key train ", Config), key_facts("key fit ", CustomConfig))
    for name, family in FAMILIES.items():
        facts.update(key_facts(f"key {name} model.", family.config))
    return facts | {f"config {name}" for name in packaged_configs()}


def python_facts(name, value):
    if inspect.isclass(value):
        yield from _class_facts(name, value)
    elif callable(value):
        yield from _call_facts(name, value)
    else:
        yield name


def _call_facts(name, function):
    """One line holds all that is required, so that requiring more removes it."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    yield f"{name}({', '.join(each.name for each in parameters if each.default is each.empty)})"
    for place, each in enumerate(parameters):
        if each.default is not each.empty:
            yield f"{name} takes {each.name}" + ("" if each.kind is each.KEYWORD_ONLY else f" at {place}")


def _class_facts(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith(kind.__module__.partition(".")[0])]
    yield name
    if any("__init__" in vars(base) for base in ours):
        yield from _call_facts(name, kind.__init__)
    if abstract := sorted(key for key, each in inspect.getmembers_static(kind) if _is_abstract(each)):
        yield f"{name} needs overrides of {', '.join(abstract)}"
    for base in ours:
        assigned = _assigned(vars(base).get("__init__"))
        for key in {*vars(base), *inspect.get_annotations(base), *assigned}:
            if not key.startswith("_") or key in _SPECIAL_METHODS:
                member = getattr(kind, key, None)
                yield from (
                    _call_facts(f"{name}.{key}", member)
                    if inspect.isroutine(member) and callable(member)
                    else [f"{name}.{key}"]
                )


def _is_abstract(member):
    return getattr(member, "__isabstractmethod__", False) is True


def _assigned(constructor):
    steps = dis.get_instructions(inspect.unwrap(constructor)) if inspect.isfunction(constructor) else ()
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def command_facts(name, parser):
    required = [
        (each.option_strings or [each.metavar or each.dest])[0] for each in parser._actions if each.required
    ]
    yield " ".join([name, "needs", *(required or ["nothing"])])
    for action in parser._actions:
        for flag in action.option_strings or [action.metavar or action.dest]:
            yield f"{name} {flag}" + (" VALUE" if action.option_strings and action.nargs != 0 else "")
            yield from (f"{name} {flag} {choice}" for choice in action.choices or ())


def key_facts(prefix, kind):
    for field in dataclasses.fields(kind):
        if dataclasses.is_dataclass(field.type):
            yield from key_facts(f"{prefix}{field.name}.", field.type)
        else:
            yield prefix + field.name
            yield from (f"{prefix}{field.name}={choice}" for choice in _choices(field.type))


def _choices(annotation):
    inner = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return inner
    return [choice for each in inner for choice in _choices(each)]


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{fact}\n" for fact in sorted(recorded() | present())))

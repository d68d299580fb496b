"""Describes a build's public surface, and compares a description with the one recorded in tests/release."""

import dataclasses
import importlib
import inspect
import json
import os
import re
import subprocess
import types
import typing
from pathlib import Path

DATA = Path(__file__).parents[1] / "release"


def recorded(name):
    return json.loads((DATA / f"{name}.json").read_text())


# Flags


MISSING_MODEL = "./missing-model"
FLAG_FILES = {"text.txt": "Hello\n", "tools.json": '[{"name": "clock"}]', "schema.json": "{}"}


def parse_outcome(brinco, folder, command, arguments):
    """What the parser does with `arguments`: "accepted", "ignored", or else the error that it prints.

    The model does not exist, so a command that gets as far as opening it has accepted all of its flags.
    """
    for name, text in FLAG_FILES.items():
        (folder / name).write_text(text)
    words = [*command.split(), *arguments.split()]
    if command not in ("", "completion") and MISSING_MODEL not in words:
        words += ["-m", MISSING_MODEL]
    if command == "serve":
        words += ["--port", "0"]
    options = {"cwd": folder, "env": os.environ | {"HF_HUB_OFFLINE": "1"}, "capture_output": True, "text": True}
    done = subprocess.run(brinco.command(*words), input="Hello", **options)
    lacks_model = done.returncode == 1 and MISSING_MODEL[2:] in done.stderr
    lacks_gpu = arguments == "--device cuda" and "no CUDA" in done.stderr
    if done.returncode == 0 or lacks_model or lacks_gpu:
        return "ignored" if "Ignoring " in done.stderr else "accepted"
    return done.stderr.strip()


def flag_regressions(brinco, folder, command, flags):
    """A flag that was ignored may gain a meaning, but one that had a meaning may not be ignored."""
    outcomes = {one: parse_outcome(brinco, folder, command, one) for one in flags["accepted"]}
    problems = [f"{one}: {outcome}" for one, outcome in outcomes.items() if outcome != "accepted"]
    if flags["ignored"]:
        outcome = parse_outcome(brinco, folder, command, " ".join(flags["ignored"]))
        problems += [] if outcome in ("accepted", "ignored") else [outcome]
    return problems


# JSON fields


JSON_TYPES = {dict: "object", list: "list", str: "string", int: "integer", float: "float", bool: "boolean"}
# Clients branch on these strings, so their values are recorded in place of their type.
ENUMERATIONS = re.compile(r"(^|\.)(object|finish_reason|role|type|code|param|status|result|fit)$")
# The keys of these objects are data: token counts, client counts or tokens.
MAPS = re.compile(r"(pass_ms|tokens_per_second|chains|categories|logprobs\.top_logprobs\[\])$")
# Timings decide whether these fields are null or empty. The value is the type that they have otherwise.
TIMING_DEPENDENT = {
    "acceptance": "float",
    "acceptance_by_position": "list",
    "break_even_acceptance": "float",
    "confirmation": "object",
    "gain_ends_at_clients": "integer",
    "notes": "list",
    "replicas": "integer",
    "suggestions": "list",
    "textbook": "object",
}


def json_fields(*values):
    """The types found at each path of the values, such as {"choices[].index": "integer"}."""
    found = {}

    def visit(path, value):
        is_enumerated = isinstance(value, str) and ENUMERATIONS.search(path)
        found.setdefault(path, set()).add(repr(value) if is_enumerated else JSON_TYPES.get(type(value), "null"))
        if isinstance(value, dict):
            for key, item in value.items():
                visit(f"{path}.{'*' if MAPS.search(path) else key}".lstrip("."), item)
        elif isinstance(value, list):
            for item in value:
                visit(f"{path}[]", item)

    for value in values:
        visit("", value)
    return {path: " | ".join(sorted(kinds)) for path, kinds in sorted(found.items()) if path}


def field_regressions(old, new, timed=False):
    """With `timed`, the fields of TIMING_DEPENDENT may be null or empty."""
    problems = []
    for path, kinds in old.items():
        parent, name = re.fullmatch(r"(.*?)\.?([^.\[]+|\[\])", path).groups()
        if path not in new:
            parent_may_be_empty = timed and parent.rpartition(".")[2] in TIMING_DEPENDENT
            if not (parent_may_be_empty and (name == "[]" or new.get(parent) == "null")):
                problems.append(f"{path} is gone")
        elif timed and name in TIMING_DEPENDENT:
            if not set(new[path].split(" | ")) <= {TIMING_DEPENDENT[name], "null"}:
                problems.append(f"{path} was {TIMING_DEPENDENT[name]} and is now {new[path]}")
        elif new[path] != kinds:
            problems.append(f"{path} was {kinds} and is now {new[path]}")
    return problems


def metric_fields(text):
    """Each metric's type, and each label of each sample, in the form that field_regressions compares."""
    found = dict(re.findall(r"^# TYPE (\S+) (\w+)$", text, re.MULTILINE))
    for name, labels in re.findall(r"^([\w:]+)(\{.*\})? \S+$", text, re.MULTILINE):
        found.setdefault(name, "sample")
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            is_enumerated = label in ("finished_reason", "cache")
            found[f"{name}{{{label}={value}}}" if is_enumerated else f"{name}{{{label}}}"] = "label"
    return dict(sorted(found.items()))


# Python


def alternatives(annotation):
    """The members of a union or a Literal, each spelled without its module."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return sorted({one for argument in arguments for one in alternatives(argument)})
    if origin is typing.Literal:
        return sorted(map(repr, arguments))
    if annotation in (None, types.NoneType):
        return ["None"]
    if isinstance(annotation, list):  # the parameters of a Callable
        return [f"[{', '.join(' | '.join(alternatives(one)) for one in annotation)}]"]
    if arguments:
        return [origin.__name__ + alternatives(list(arguments))[0]]
    return [getattr(annotation, "__name__", str(annotation))]


def describe_function(name, function):
    hints = typing.get_type_hints(function)
    found, required = {}, []
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for position, parameter in enumerate(parameters):
        hint = hints.get(parameter.name)
        if typing.get_origin(hint) is typing.Unpack:
            for key, option in typing.get_type_hints(typing.get_args(hint)[0]).items():
                found[f"{name}({key})"] = {"keyword": True, "default": "None", "accepts": alternatives(option)}
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            entry = found[f"{name}({parameter.name})"] = {"accepts": alternatives(hint)}
            if parameter.kind != parameter.KEYWORD_ONLY:
                entry["position"] = position
            if parameter.kind != parameter.POSITIONAL_ONLY:
                entry["keyword"] = True
            if parameter.default is parameter.empty:
                required.append(parameter.name)
            else:
                entry["default"] = repr(parameter.default)
    kind = "async function" if inspect.iscoroutinefunction(function) else "function"
    return {name: {"kind": kind, "required": required, "type": alternatives(hints.get("return"))}} | found


def describe_class(name, cls):
    found = {name: {"kind": "class"}}
    if issubclass(cls, Exception):
        found[name]["bases"] = [base.__name__ for base in cls.__mro__[1:]]
        return found
    hints = typing.get_type_hints(cls)
    if typing.is_typeddict(cls):
        return found | {f"{name}.{key}": {"accepts": alternatives(hint)} for key, hint in hints.items()}
    for position, field in enumerate(dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()):
        found[f"{name}.{field.name}"] = {"position": position, "type": alternatives(hints[field.name])}
    for key, member in inspect.getmembers(cls):
        # Users construct an Engine, and receive the others.
        is_public = not key.startswith("_") or key.endswith("__") and (key != "__init__" or name == "Engine")
        if is_public and isinstance(member, property):
            returned = typing.get_type_hints(member.fget)["return"]
            found[f"{name}.{key}"] = {"kind": "property", "type": alternatives(returned)}
        elif is_public and inspect.isfunction(member) and member.__code__.co_filename == inspect.getfile(cls):
            found |= describe_function(f"{name}.{key}", member)
    return found


def python_api():
    """Every public name of the package, with its members and parameters, and the arguments of a Ray application."""
    package, found = importlib.import_module("brinco"), {}
    for name in package.__all__:
        value = getattr(package, name)
        if inspect.isclass(value):
            found |= describe_class(name, value)
        elif inspect.isfunction(value):
            found |= describe_function(name, value)
        else:
            found[name] = {"kind": "string"} if isinstance(value, str) else {"accepts": alternatives(value)}
    found |= {f"ray.{name}": {} for name in importlib.import_module("brinco.ray").__all__}
    arguments = importlib.import_module("brinco.ray.args")
    fields = arguments.Args.model_fields
    found["ray.Args"] = {"required": [name for name, field in fields.items() if field.is_required()]}
    hints = typing.get_type_hints(arguments.Args)
    for name, field in fields.items():
        default = {} if field.is_required() else {"default": repr(field.default)}
        found[f"ray.Args({name})"] = {"accepts": alternatives(hints[name])} | default
    return found


def python_regressions(old, new):
    """A parameter may accept more types, an exception may gain bases, and a Literal may gain values."""

    def without_literals(names):
        return re.sub(r"'\w+'( \| '\w+')*", "Literal", " | ".join(names))

    def literals(names):
        return set(re.findall(r"'\w+'", " ".join(names)))

    def keeps(key, before, after):
        if key in ("accepts", "bases"):
            return set(before) <= set(after or ())
        if key == "type":
            return without_literals(before) == without_literals(after or ()) and literals(before) <= literals(after)
        return set(after or ()) <= set(before) if key == "required" else before == after

    problems = [f"{name} is gone" for name in old if name not in new]
    for name in old.keys() & new.keys():
        for key, before in old[name].items():
            if not keeps(key, before, after := new[name].get(key)):
                problems.append(f"{name}: {key} was {before} and is now {after}")
    return problems

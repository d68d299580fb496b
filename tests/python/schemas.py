"""Schemas with values that they must accept. The fuzzer also uses them as seeds."""


def record(required=None, **properties):
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def operation(sign):
    return record(left=ref("sum"), sign={"const": sign})


def unique(items, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, **keywords}


def when_tag(tag, **properties):
    return {"if": {"properties": {"tag": {"const": tag}}}, "then": record(**properties)}


INTEGER, STRING, NULL = ({"type": name} for name in ("integer", "string", "null"))
PERSON = record(
    name=STRING | {"maxLength": 12},
    age=INTEGER | {"minimum": 0, "maximum": 120},
    role={"enum": ["engineer", "teacher", "pilot"]},
    active={"type": "boolean"},
) | {"additionalProperties": False}
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"

SUM = ref("sum") | {"$defs": {"sum": {"anyOf": [INTEGER, operation("+"), operation("-")]}}}

CASES = {
    "any": ({}, [None, True, -1.5e-7, 'a\n"\\é😀\x00', [], {}, [{"a": [1, {"": {}}]}, 2]]),
    "true": (True, [0]),
    "object": ({"type": "object"}, [{}, {"a": 1, "b": {"c": []}}]),
    "person": (PERSON, [{"name": "Ada", "age": 36, "role": "pilot", "active": True}]),
    "types": ({"type": ["integer", "null", "boolean"]}, [0, -7, 2**63 - 1, None, False]),
    "optional": (
        record(["b"], a=INTEGER, b=NULL, ab=STRING, c=False),
        [{"b": None}, {"a": 1, "b": None}, {"b": None, "ab": ""}],
    ),
    "awkward keys": (record(**{'a"\\\n': NULL, "é/😀": NULL, "": NULL}), [{'a"\\\n': None, "é/😀": None, "": None}]),
    "additional": (
        record([], a=NULL) | {"additionalProperties": INTEGER, "minProperties": 1, "maxProperties": 2},
        [{"a": None}, {"aa": 1, "": 2}, {"a": None, "b": 1}],
    ),
    "required only": ({"required": ["x"], "additionalProperties": INTEGER}, [{"x": 1, "y": 2}]),
    "pattern keys": (
        record(ab={"minimum": 3}) | {"patternProperties": {"^a": INTEGER, "c$": NULL}},
        [{"ab": 3, "ax": 1, "c": None}],
    ),
    "key names": ({"propertyNames": {"enum": ["x", "y"]}, "additionalProperties": NULL}, [{"y": None, "x": None}]),
    "list": ({"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3}, [[1, 2], [1, 2, 3]]),
    "tuple": ({"prefixItems": [INTEGER, STRING], "items": False, "minItems": 1}, [[1], [1, ""]]),
    "enum": ({"enum": ["a", "ab", 1, 12, -0.25, None, [1, "x"], {"k": [True]}]}, ["a", 1, 12, -0.25, {"k": [True]}]),
    "narrowed enum": ({"type": "string", "enum": ["a", "bb", "cc", 1], "minLength": 2, "pattern": "b"}, ["bb"]),
    "length": (STRING | {"minLength": 2, "maxLength": 3}, ["ab", "😀😀😀", "\n\\"]),
    "pattern and length": ({"pattern": "^(abc)+$", "minLength": 4, "maxLength": 10}, ["abcabc", "abcabcabc"]),
    "bounds": (INTEGER | {"exclusiveMinimum": -13, "exclusiveMaximum": 1000}, [-12, 0, 999]),
    "far bounds": (INTEGER | {"minimum": 2**53 + 1, "maximum": 2**53 + 2}, [2**53 + 1]),
    "unit": ({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, [0.5, 0.001, 0.9999999]),
    "narrow": ({"type": "number", "minimum": -0.31, "maximum": -0.3}, [-0.3, -0.31, -0.305]),
    "multiples": ({"multipleOf": 0.25, "minimum": -3, "maximum": 20}, [-2.75, 0, 20.0, 1.5]),
    "whole multiples": (INTEGER | {"multipleOf": 7, "minimum": 50, "maximum": 700}, [56, 700]),
    "any of": ({"anyOf": [record(a=INTEGER, b=NULL), record(a={"type": "number"}, c=NULL)]}, [{"a": 1, "c": None}]),
    "all of": (
        {"allOf": [record(a={"minimum": 1}), record(a=INTEGER | {"maximum": 3}, b=NULL)]},
        [{"a": 2, "b": None}],
    ),
    "tagged": (
        {"oneOf": [record([], tag={"const": "a"}, n=INTEGER), record([], tag={"const": "b"}, n=INTEGER)]},
        [{"tag": "a"}, {"tag": "b", "n": 1}],
    ),
    "either key": (
        record([], a=NULL, b=NULL) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": None}, {"b": None}],
    ),
    "either list": ({"oneOf": [{"type": "array", "items": kind} for kind in (NULL, STRING)]}, [[None], [""]]),
    "tree": (record(children={"type": "array", "items": {"$ref": "#"}}), [{"children": [{"children": []}]}]),
    "late choice": (SUM, [{"left": {"left": 1, "sign": "+"}, "sign": "-"}]),
    "escaped ref": ({"$ref": "#/definitions/a~1b%20c/anyOf/0", "definitions": {"a/b c": {"anyOf": [NULL]}}}, [None]),
    "never": ({"anyOf": [{"not": {}}, NULL]}, [None]),
    "annotated": (NULL | {"title": "t", "default": 1, "x-own": {"not": 1}, "$defs": {"unused": {"if": {}}}}, [None]),
    "set of strings": (unique(STRING | {"maxLength": 1}), [[], ["a", "", "é", "\n"]]),
    "whole enum": (unique({"enum": ["a", "ab", 1, 12, None, True]}, minItems=6), [[1, 12, "ab", "a", True, None]]),
    "set of numbers": (unique({"multipleOf": 0.5, "minimum": 0, "maximum": 2}, minItems=4), [[1, 1.5, 0, 2.0]]),
    "set of records": (
        unique(record(["a"], a={"type": "boolean"}, b={"enum": [1, 10]}), minItems=6),
        [[{"a": a} | b for a in (True, False) for b in ({"b": 1}, {}, {"b": 10})]],
    ),
    "set of sets": (unique(unique({"enum": [0, 1]})), [[[], [0], [1], [0, 1], [1, 0]]]),
    "set of anything": (unique({}), [[1, "1", [1], True, {"a": 1}, {"a": 1, "b": 1}, {"b": 1}]]),
    "not": ({"not": {"enum": ["a", 1, 2, None]}}, ["b", "aa", 0, 1.5, 3, True, []]),
    "not both": (record([], a=NULL, b=NULL) | {"not": {"required": ["a", "b"]}}, [{}, {"a": None}, {"b": None}]),
    "if": (INTEGER | {"if": {"minimum": 10}, "then": {"multipleOf": 10}, "else": {"minimum": 8}}, [8, 9, 10, 20]),
    "many ifs": (
        record(tag=STRING) | {"allOf": [when_tag(f"t{n}", value={"const": n}) for n in range(20)]},
        [{"tag": "other"}, *({"tag": f"t{n}", "value": n} for n in range(20))],
    ),
    "dependent": (
        record([], a=NULL, b=INTEGER, c=NULL)
        | {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"c": record(b={"minimum": 5})}},
        [{}, {"b": 1}, {"a": None, "b": 1}, {"b": 5, "c": None}],
    ),
    "overlapping": ({"oneOf": [STRING | {"pattern": "a"}, STRING | {"maxLength": 2}]}, ["aaa", "bb"]),
    "anchor": ({"$ref": "#n", "$defs": {"x": NULL | {"$anchor": "n"}}}, [None]),
    "zod email": ({"type": "string", "format": "email", "pattern": ZOD_EMAIL}, ["a.b@example.org"]),
}

"""Derives the Avro schemas from the event classes. Run as a module, it rewrites `schemas/`."""

import ast
import inspect
import itertools
import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect as kinds

from rota import schemas
from rota.events.produced import ProducerRequest
from rota.events.types import EVENT_TYPES

PUBLIC_TYPES: tuple[type, ...] = (*EVENT_TYPES, ProducerRequest)

_PRIMITIVES = {
    kinds.NoneType: "null",
    kinds.BoolType: "boolean",
    kinds.IntType: "long",
    kinds.FloatType: "double",
    kinds.StrType: "string",
    kinds.BytesType: "bytes",
}


def schema_text(event_type: type) -> str:
    schema = {"namespace": "rota", **_schema(kinds.type_info(event_type), "", set())}
    return json.dumps(schema, indent=2) + "\n"


def _schema(kind: kinds.Type, owner: str, defined: set[str]) -> Any:
    match kind:
        case kinds.StructType(cls=cls) | kinds.EnumType(cls=cls) if cls.__name__ in defined:
            return cls.__name__
        case kinds.StructType():
            defined.add(kind.cls.__name__)
            return _record(kind, defined)
        case kinds.EnumType(cls=cls):
            defined.add(cls.__name__)
            return {"type": "enum", "name": cls.__name__, "symbols": [each.value for each in cls]}
        case kinds.LiteralType(values=values):
            return {"type": "enum", "name": owner, "symbols": list(values)}
        case kinds.VarTupleType(item_type=item) | kinds.ListType(item_type=item):
            return {"type": "array", "items": _schema(item, owner, defined)}
        case kinds.DictType(value_type=value):
            return {"type": "map", "values": _schema(value, owner, defined)}
        case kinds.UnionType(types=options):
            # Avro takes a union's default from its first branch.
            branches = [_schema(option, owner, defined) for option in options]
            return sorted(branches, key=lambda branch: branch != "null")
    return _PRIMITIVES[type(kind)]


def _record(kind: kinds.StructType, defined: set[str]) -> dict[str, Any]:
    name = kind.cls.__name__
    docs = field_docs(kind.cls)
    fields = []
    for field in kind.fields:
        owner = name + field.name.title()
        entry = {"name": field.name, "type": _schema(field.type, owner, defined)}
        if not field.required:
            default = field.default_factory() if callable(field.default_factory) else field.default
            entry["default"] = msgspec.to_builtins(default)
        if field.name in docs:
            entry["doc"] = docs[field.name]
        fields.append(entry)
    doc = {"doc": kind.cls.__doc__} if kind.cls.__doc__ else {}
    return {"type": "record", "name": name, **doc, "fields": fields}


def field_docs(cls: type) -> dict[str, str]:
    docs = {}
    for base in cls.__mro__[: cls.__mro__.index(msgspec.Struct)]:
        statements = list(ast.iter_child_nodes(ast.parse(inspect.getsource(base)).body[0]))
        for pair in itertools.pairwise(statements):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(doc))):
                    docs[name] = doc
    return docs


if __name__ == "__main__":
    for each in PUBLIC_TYPES:
        Path(schemas.__file__).with_name(f"{each.__name__}.avsc").write_text(schema_text(each))

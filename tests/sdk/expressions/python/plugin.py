"""Each record is an expression, whose value is the row."""

import importlib

import penstock
from penstock import Output, Record

MODULES = {name: importlib.import_module(name) for name in ["datetime", "decimal", "ipaddress", "uuid"]}


def transform(record: Record, out: Output) -> None:
    out.emit(eval(record.text(), {"penstock": penstock, **MODULES}))

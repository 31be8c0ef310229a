"""Random ClickHouse types, and random values of them in RowBinary, which owes nothing to Penstock's own code."""

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

ODD_NAMES = ["a b", "a`b", "a'b", 'a"b', "a\\b", "é☃", "a\nb", "1", "NULL", "select", "{x:Int8}", "a?", "%s", "a,b)"]
_TEXTS = ["", "a", "12", "null", "NULL", "2020-02-31", '"\\/\b\f\n\r\t', "\0x", "é☃🦀", "[1]", "x" * 200]
_DAY = 86_400
_FIRST_DAY, _LAST_DAY = -25_567, 120_529


@dataclass(frozen=True)
class Type:
    name: str
    value: Callable[[], bytes]


def quote(text: str, mark: str = "'") -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _string(text: str) -> bytes:
    return _varint(len(text.encode())) + text.encode()


class Types:
    def __init__(self, random: Random) -> None:
        self.random = random

    def scalars(self) -> list[Type]:
        """One of each kind that `Nullable` takes."""
        random = self.random
        digits = random.randint(0, 9)
        ticks = 10**digits
        zone = random.choice(["", "'UTC'", "'Europe/Berlin'", "'America/St_Johns'"])
        # A day is spared at each end, where the server writes another day's date in some zones.
        first, last = (_FIRST_DAY + 1) * _DAY * ticks, min(_LAST_DAY * _DAY * ticks, 2**63 - 1)
        return [
            *self.keys(),
            *(self.decimal(width) for width in (4, 8, 16, 32)),
            self.float("Float32", 4),
            self.float("Float64", 8),
            self.float("BFloat16", 2),
            self.number("Bool", 1, 0, 1),
            self.number("Date32", 4, _FIRST_DAY, _LAST_DAY),
            self.number(f"DateTime({zone})" if zone else "DateTime", 4, 0, 2**32 - 1),
            self.number(f"DateTime64({digits}{zone and ', '}{zone})", 8, first, last),
            self.number("Time", 4, -3_599_999, 3_599_999),
            self.number(f"Time64({digits})", 8, 1 - 3_600_000 * ticks, 3_600_000 * ticks - 1),
        ]

    def keys(self) -> list[Type]:
        """One of each kind that is a map's key here."""
        return [
            *self.integers(),
            self.string(),
            self.fixed_string(),
            self.enum(1),
            self.enum(2),
            self.number("UUID", 16, 0, 2**128 - 1),
            self.number("Date", 2, 0, 2**16 - 1),
            self.number("IPv4", 4, 0, 2**32 - 1),
            self.number("IPv6", 16, 0, 2**128 - 1),
        ]

    def composites(self, depth: int) -> list[Type]:
        """One of each other kind, with random types inside."""
        return [make() for make in self._composite_makers(depth)]

    def any(self, depth: int) -> Type:
        if depth == 0 or self.random.random() < 0.3:
            return self.random.choice(self.scalars())
        return self.random.choice(self._composite_makers(depth - 1))()

    def _composite_makers(self, depth: int) -> list[Callable[[], Type]]:
        choice = self.random.choice
        return [
            lambda: self.nullable(choice(self.scalars())),
            lambda: self.low_cardinality(self.string()),
            lambda: self.low_cardinality(self.nullable(self.string())),
            lambda: self.low_cardinality(choice([*self.integers(), self.fixed_string()])),
            lambda: self.array(self.any(depth)),
            lambda: self.map(choice(self.keys()), self.any(depth)),
            lambda: self.map(self.low_cardinality(self.string()), self.any(depth)),
            lambda: self.tuple(depth, is_named=False),
            lambda: self.tuple(depth, is_named=True),
            self.geo,
            self.variant,
            self.dynamic,
            self.json,
            lambda: self.nullable(self.json()),
        ]

    def number(self, name: str, width: int, least: int, most: int) -> Type:
        def value() -> bytes:
            small = min(max(least, self.random.randint(-200, 200)), most)
            number = self.random.choice([least, most, small, self.random.randint(least, most)])
            return number.to_bytes(width, "little", signed=least < 0)

        return Type(name, value)

    def integers(self) -> list[Type]:
        sizes = [8, 16, 32, 64, 128, 256]
        signed = [self.number(f"Int{bits}", bits // 8, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in sizes]
        return signed + [self.number(f"UInt{bits}", bits // 8, 0, 2**bits - 1) for bits in sizes]

    def decimal(self, width: int) -> Type:
        precision = self.random.randint(*{4: (1, 9), 8: (10, 18), 16: (19, 38), 32: (39, 76)}[width])
        name = f"Decimal({precision}, {self.random.randint(0, precision)})"
        return self.number(name, width, 1 - 10**precision, 10**precision - 1)

    def float(self, name: str, width: int) -> Type:
        def value() -> bytes:
            ordinary = self.random.uniform(-1, 1) * 10 ** self.random.randint(-30, 30)
            number = self.random.choice([ordinary, ordinary, ordinary, 0.0, -0.0, 1.0, float("-inf"), float("nan")])
            return struct.pack("<d" if width == 8 else "<f", number)[-width:]

        return Type(name, value)

    def string(self) -> Type:
        return Type("String", lambda: _string(self.random.choice(_TEXTS)))

    def fixed_string(self) -> Type:
        width = self.random.choice([1, 3, 16, 300])
        return Type(f"FixedString({width})", lambda: self.random.choice([b"", b"a", b"a" * width]).ljust(width, b"\0"))

    def enum(self, width: int) -> Type:
        half = 2 ** (8 * width - 1)
        numbers = sorted(self.random.sample(range(-half, half), 3))
        names = self.random.sample(ODD_NAMES, 3)
        entries = ", ".join(f"{quote(name)} = {number}" for name, number in zip(names, numbers, strict=True))
        stored = [number.to_bytes(width, "little", signed=True) for number in numbers]
        return Type(f"Enum{8 * width}({entries})", lambda: self.random.choice(stored))

    def nullable(self, inner: Type) -> Type:
        return Type(f"Nullable({inner.name})", lambda: b"\1" if self.random.random() < 0.3 else b"\0" + inner.value())

    def low_cardinality(self, inner: Type) -> Type:
        return Type(f"LowCardinality({inner.name})", inner.value)

    def array(self, item: Type) -> Type:
        def value() -> bytes:
            length = self.random.randint(0, 3)
            return _varint(length) + b"".join(item.value() for _ in range(length))

        return Type(f"Array({item.name})", value)

    def map(self, key: Type, item: Type) -> Type:
        def value() -> bytes:
            keys = dict.fromkeys(key.value() for _ in range(self.random.randint(0, 3)))
            return _varint(len(keys)) + b"".join(key + item.value() for key in keys)

        return Type(f"Map({key.name}, {item.name})", value)

    def tuple(self, depth: int, is_named: bool) -> Type:
        elements = [self.any(depth) for _ in range(self.random.randint(1, 3))]
        labels = self.random.sample([name for name in ODD_NAMES if name != "NULL"], len(elements))
        names = [f"{quote(label, '`')} " * is_named + ty.name for label, ty in zip(labels, elements, strict=True)]
        return Type(f"Tuple({', '.join(names)})", lambda: b"".join(element.value() for element in elements))

    def geo(self) -> Type:
        name, depth = self.random.choice(
            [("Point", 0), ("Ring", 1), ("LineString", 1), ("MultiLineString", 2), ("Polygon", 2), ("MultiPolygon", 3)]
        )
        ty = Type(name, lambda: struct.pack("<dd", self.random.uniform(-180, 180), self.random.uniform(-90, 90)))
        for _ in range(depth):
            ty = self.array(ty)
        return Type(name, ty.value)

    def variant(self) -> Type:
        """Its alternatives look different in JSON, so that the text says which one a value is."""
        choice = self.random.choice
        looks = [
            choice([*self.integers(), self.decimal(16)]),
            choice([self.string(), self.low_cardinality(self.string()), self.number("DateTime", 4, 0, 2**32 - 1)]),
            self.number("Bool", 1, 0, 1),
            self.array(self.any(0)),
            choice([self.map(self.string(), self.any(0)), self.json()]),
        ]
        alternatives = sorted(self.random.sample(looks, self.random.randint(1, 4)), key=lambda ty: ty.name)

        def value() -> bytes:
            index = self.random.randrange(len(alternatives) + 1)
            return b"\xff" if index == len(alternatives) else bytes([index]) + alternatives[index].value()

        return Type(f"Variant({', '.join(ty.name for ty in alternatives)})", value)

    def dynamic(self) -> Type:
        """Each value starts with the server's code for its type."""
        integer = self.number("Int64", 8, -(2**63), 2**63 - 1)
        makers: list[Callable[[], bytes]] = [
            lambda: b"\x00",
            lambda: b"\x04" + self.number("UInt64", 8, 2**63, 2**64 - 1).value(),
            lambda: b"\x0a" + integer.value(),
            lambda: b"\x0e" + struct.pack("<d", self.random.random()),
            lambda: b"\x15" + self.string().value(),
            lambda: b"\x1e\x0a" + self.array(integer).value(),
            lambda: b"\x2d\x01",
        ]
        return Type(self.random.choice(["Dynamic", "Dynamic(max_types=2)"]), lambda: self.random.choice(makers)())

    def json(self) -> Type:
        """Its values are text, for `input_format_binary_read_json_as_string`."""
        random = self.random
        typed = {"t": {"price": "-12.5", "at": "2023-10-29 02:30:00.5", "tags": ["a"]}}
        paths = "t.at DateTime64(3, 'Europe/Berlin'), t.price Decimal(30, 2), t.tags Array(String)"
        name = random.choice(["JSON", "JSON(max_dynamic_paths=1)", f"JSON({paths}, SKIP z)"])

        def value() -> bytes:
            leaves = [random.choice(_TEXTS), 2**64 - 1, -1, 0.25, True, [1, 2], ["a", 1], {"deep": {"er": "x"}}]
            members = {key: random.choice(leaves) for key in random.sample(["a", "b c", "é"], random.randint(0, 3))}
            return _string(json.dumps(members | random.choice([typed, {}])))

        return Type(name, value)

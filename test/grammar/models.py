"""Pydantic models for libraries.test.js. With no input it prints their schemas and a sample of each.
Given {name: [text, ...]} on standard input, it validates the texts and prints the errors."""

import datetime as dt
import json
import sys
from enum import Enum, IntEnum
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Annotated, Any, Literal, Optional, Union
from uuid import UUID

from openai import pydantic_function_tool
from pydantic import UUID4, BaseModel, ConfigDict, Field, PositiveInt, ValidationError


class Colour(str, Enum):
    red = "red"
    green = "green"


class Level(IntEnum):
    low = 1
    high = 2


class Line(BaseModel):
    """One line of an order."""

    sku: str = Field(pattern=r"^[A-Z]{3}\-\d+$", examples=["ABC-1"])
    count: PositiveInt
    price: float = Field(ge=0, lt=1e6)


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid")
    lines: list[Line] = Field(min_length=1, max_length=3)
    grid: list[list[int]]
    colour: Colour = Field(description="Of the box.")
    level: Level = Level.low
    note: Optional[str] = None
    code: Union[int, str, None] = Field(default=None, alias="orderCode")
    state: Literal["open", "closed", 3]


class Tree(BaseModel):
    label: str = Field(max_length=5)
    children: list["Tree"] = Field(default=[], max_length=2)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    good: bool


class Home(BaseModel):
    pets: list[Annotated[Union[Cat, Dog], Field(discriminator="kind")]]


class Containers(BaseModel):
    pair: tuple[int, str]
    numbers: tuple[float, ...]
    scores: dict[str, int]
    by_colour: dict[Colour, bool]
    colours: set[Colour]
    anything: Any


class Formats(BaseModel):
    day: dt.date
    moment: dt.datetime
    clock: dt.time
    span: dt.timedelta
    id: UUID
    random_id: UUID4
    old: IPv4Address
    new: IPv6Address
    file: Path
    data: bytes


LINE = Line(sku="ABC-12", count=2, price=9.5)
ID = UUID("3f2b8c1e-5d4a-4b6f-9a7e-0c1d2e3f4a5b")
SAMPLES = [
    Order(lines=[LINE], grid=[[1, -2], []], colour="red", note='a "b"\né', orderCode="x", state=3),
    Tree(label="a", children=[Tree(label="b"), Tree(label="c", children=[Tree(label="d")])]),
    Home(pets=[Cat(lives=9), Dog(good=True)]),
    Containers(
        pair=(1, "a"),
        numbers=(0.5, 1e-7),
        scores={"x": 1, "y": 2},
        by_colour={"green": True},
        colours={"red", "green"},
        anything={"a": [None, 1.5]},
    ),
    Formats(
        day="2024-02-29",
        moment="2024-02-29T12:30:00.25+01:00",
        clock="23:59:59Z",
        span=dt.timedelta(days=3, minutes=5),
        id=ID,
        random_id=ID,
        old="192.0.2.1",
        new="2001:db8::1",
        file="a/b.txt",
        data=b"abc",
    ),
]
MODELS = {type(sample).__name__: type(sample) for sample in SAMPLES}


def describe(sample):
    model = type(sample)
    return {
        "name": model.__name__,
        "schemas": [model.model_json_schema(), pydantic_function_tool(model)["function"]["parameters"]],
        "sample": sample.model_dump_json(by_alias=True),
    }


def errors_in(texts):
    for name, answers in texts.items():
        for answer in answers:
            try:
                MODELS[name].model_validate_json(answer)
            except ValidationError as error:
                yield str(error)


given = sys.stdin.read()
print(json.dumps(list(errors_in(json.loads(given))) if given else [describe(sample) for sample in SAMPLES]))

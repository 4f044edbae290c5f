"""Random generators of any library: finding, seeding, saving and lending them."""

import base64
import hashlib
import json
import pickle
import random
import sys
import types
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

States = dict[str, Any]


def global_generators(names: Iterable[str] | None = None) -> dict[str, Any]:
    """Find the global generators of the libraries that are loaded."""
    found: dict[str, Any] = {"random": random, "numpy": np.random}
    if (torch := sys.modules.get("torch")) is not None:
        found["torch"] = torch.default_generator
    if (paddle := sys.modules.get("paddle")) is not None:
        found["paddle"] = paddle.base.core.default_cpu_generator()
    return found if names is None else {name: found[name] for name in names if name in found}


def seed_all(generators: Mapping[str, Any], seed: int) -> None:
    for name, generator in generators.items():
        if name == "numpy":  # With the half of the seed that torch uses, it would draw the same.
            generator.seed(seed >> 32)
        elif name == "random":
            generator.seed(seed)
        else:
            generator.manual_seed(seed)


def owned_by(owner: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the generators among an object's attributes and theirs, with their dotted names."""
    kinds: tuple[type, ...] = (random.Random, np.random.Generator, np.random.RandomState)
    if (torch := sys.modules.get("torch")) is not None:
        kinds += (torch.Generator,)
    shared = [*global_generators().values(), vars(random)["_inst"], np.random.mtrand._rand]
    for name, value in _parts(owner):
        if isinstance(value, kinds):
            if not isinstance(value, random.SystemRandom) and not any(value is g for g in shared):
                yield name, value
        elif depth > 1 and _parts(value):
            yield from ((f"{name}.{rest}", found) for rest, found in owned_by(value, depth - 1))


def _parts(value: Any) -> list[tuple[str, Any]]:
    if type(value) in (list, tuple):  # A long one holds samples, not transforms.
        return [] if len(value) > 16 else [(str(at), item) for at, item in enumerate(value)]
    if type(value) is dict:
        return [] if len(value) > 16 else [(str(key), item) for key, item in value.items()]
    if isinstance(value, partial):
        return [*_parts((value.func, *value.args)), *_parts(value.keywords)]
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return [("__self__", value.__self__)]
    if isinstance(value, type | types.ModuleType | types.FunctionType):
        return []
    try:
        return list(object.__getattribute__(value, "__dict__").items())[:64]
    except AttributeError:
        return []


def get_states(generators: Mapping[str, Any]) -> States:
    return {name: _get(generator) for name, generator in generators.items()}


def set_states(generators: Mapping[str, Any], states: States) -> None:
    for name, state in states.items():
        if (generator := generators.get(name)) is not None:
            _set(generator, state)


def _get(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _set(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)


def same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return all(same(value, second.get(key)) for key, value in first.items())
    if isinstance(first, tuple | str | int | float) or second is None:
        return bool(first == second)
    return bool(_to_json(first) == _to_json(second))


def encode(states: States) -> str:
    """Turn the states into text, which any checkpoint format can hold."""
    text = json.dumps(states, default=_to_json, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode() if states else ""


def decode(text: str) -> States:
    if not text:
        return {}
    states = json.loads(zlib.decompress(base64.b64decode(text)), object_hook=_from_json)
    # `random` insists on tuples.
    return {
        k: (s[0], tuple(s[1]), s[2]) if type(s) is list else s
        for k, s in states.items()
        if s is not None
    }


def _to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"array": value.tobytes().hex(), "dtype": value.dtype.str}
    if isinstance(value, np.generic):
        return value.item()
    if type(value).__module__ == "torch":
        return {"tensor": value.numpy().tobytes().hex()}
    return {"paddle_state": value.__getstate__()}


def _from_json(value: dict[str, Any]) -> Any:
    if "array" in value and "dtype" in value:
        return np.frombuffer(bytearray.fromhex(value["array"]), value["dtype"])
    if type(value.get("tensor")) is str:
        torch = sys.modules.get("torch")
        return torch and torch.frombuffer(bytearray.fromhex(value["tensor"]), dtype=torch.uint8)
    if "paddle_state" in value:
        if (paddle := sys.modules.get("paddle")) is None:
            return None
        state = paddle.base.core.GeneratorState.__new__(paddle.base.core.GeneratorState)
        state.__setstate__(tuple(value["paddle_state"]))
        return state
    return value


class IsolatedRNG:
    """Private states for some global generators. Inside `with`, draws use and advance them."""

    def __init__(self, states: States) -> None:
        self._generators = global_generators(states)
        self.states = {name: states[name] for name in self._generators}

    @classmethod
    def seeded(cls, seed: int, names: Iterable[str] | None) -> "IsolatedRNG":
        generators = global_generators(names)
        with cls(get_states(generators)) as realm:
            seed_all(generators, seed)
        return realm

    def __enter__(self) -> "IsolatedRNG":
        self._outside = get_states(self._generators)
        set_states(self._generators, self.states)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.states = get_states(self._generators)
        set_states(self._generators, self._outside)


class DerivedSeeds:
    """Gives new seeds that `np.random.seed` repeats, without advancing that generator."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, has_workers: bool = False) -> int:
        self._count += 1
        state = pickle.dumps((np.random.get_state(legacy=False)["state"], self._count), 4)
        return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest(), "little") >> 1

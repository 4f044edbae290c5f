"""Random generators of any library: finding, seeding, saving and lending them."""

import base64
import hashlib
import json
import pickle
import random
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from dataloader.core.references import attributes
from dataloader.core.seeds import mix_seed
from dataloader.core.stored import Keys, Stored

States = dict[str, Any]
COMMON = "common"  # This begins the name of a generator that a stream's workers have alike.


def global_generators(names: Iterable[str] | None = None) -> dict[str, Any]:
    """Find the global generators of the libraries that are loaded."""
    found: dict[str, Any] = {"random": random, "numpy": np.random}
    torch = sys.modules.get("torch")
    if torch is not None:
        found["torch"] = torch.default_generator
    paddle = sys.modules.get("paddle")
    if paddle is not None:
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


def seed_one(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        random.Random.seed(generator, seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif not isinstance(generator, np.random.RandomState):
        generator.manual_seed(seed)
    elif isinstance(bits := generator._bit_generator, np.random.MT19937):
        generator.seed(seed >> 31)
    else:
        generator.set_state({**type(bits)(seed).state, "has_gauss": 0, "gauss": 0.0})


def move_on(generator: Any) -> None:
    """Give it a new state that follows from its present one alone."""
    if isinstance(generator, random.Random | np.random.Generator | np.random.RandomState):
        drawn = int(generator.random() * 2**53)
    else:
        drawn = int(sys.modules["torch"].randint(2**53, (), generator=generator, device="cpu"))
    seed_one(generator, mix_seed(drawn))


def global_objects() -> list[Any]:
    """Return the objects that functions such as `random.shuffle` are methods of."""
    torch = sys.modules.get("torch")
    return [vars(random)["_inst"], np.random.mtrand._rand, torch and torch.default_generator]


def own_generator_test() -> Callable[[Any], bool]:
    """Return a test for generators that have a state and are not the global ones."""
    kinds: tuple[type, ...] = (random.Random, np.random.Generator, np.random.RandomState)
    torch = sys.modules.get("torch")
    if torch is not None:
        kinds += (torch.Generator,)
    shared = set(map(id, global_objects()))

    def is_own(value: Any) -> bool:
        kind = type(value)
        return (
            issubclass(kind, kinds) and kind is not random.SystemRandom and id(value) not in shared
        )

    return is_own


def owned_by(owner: Any) -> Iterator[tuple[str, Any]]:
    """Yield the generators among an object's own attributes, with their names."""
    is_own = own_generator_test()
    return (pair for pair in list(attributes(owner).items()) if is_own(pair[1]))


def fingerprint(generator: Any) -> int:
    state = get_state(generator)
    return zlib.crc32(state.numpy().tobytes() if hasattr(state, "numpy") else pickle.dumps(state))


def get_states(generators: Mapping[str, Any]) -> States:
    return {name: get_state(generator) for name, generator in generators.items()}


def set_states(generators: Mapping[str, Any], states: States) -> None:
    for name, state in states.items():
        generator = generators.get(name)
        if generator is not None:
            set_state(generator, state)


def get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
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
        paddle = sys.modules.get("paddle")
        if paddle is None:
            return None
        state = paddle.base.core.GeneratorState.__new__(paddle.base.core.GeneratorState)
        state.__setstate__(tuple(value["paddle_state"]))
        return state
    return value


class IsolatedRNG:
    """Private states for some generators. Inside `with`, draws use and advance them."""

    def __init__(self, states: States, generators: Mapping[str, Any] | None = None) -> None:
        """By default the states are those of global generators."""
        self._generators = global_generators(states) if generators is None else generators
        self.states = {name: states[name] for name in self._generators}

    @classmethod
    def seeded(
        cls, seed: int, names: Iterable[str] | None, others: Sequence[Any] = ()
    ) -> "IsolatedRNG":
        """Seed the global generators of these names, and each of the `others` differently."""
        shared = global_generators(names)
        generators = {**shared, **{str(at): other for at, other in enumerate(others)}}
        with cls(get_states(generators), generators) as realm:
            seed_all(shared, seed)
            for at, other in enumerate(others):
                seed_one(other, mix_seed(seed, at))
        return realm

    def __enter__(self) -> "IsolatedRNG":
        self._outside = get_states(self._generators)
        set_states(self._generators, self.states)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.states = get_states(self._generators)
        set_states(self._generators, self._outside)


class DerivedSeeds(Stored):
    """Gives new seeds that `np.random.seed` repeats, without advancing that generator."""

    _stored_as: ClassVar[Keys] = {"_count": "count"}

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, has_workers: bool = False) -> int:
        self._count += 1
        state = pickle.dumps((np.random.get_state(legacy=False)["state"], self._count), 4)
        return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest(), "little") >> 1

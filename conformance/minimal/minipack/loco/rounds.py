"""Reading the rounds in a store."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..digests import sha256
from ..errors import require
from ..flatbuffers import Table
from ..objects import CONTRIBUTION, ROUND, SNAPSHOT
from .arithmetic import Floats, Shapes
from .entries import ReadPack, read_entries
from .objects import Object, open_object, take_step


def round_key(number: int) -> str:
    return f"rounds/{number:010}.round"


@dataclass
class State:
    """Theta and the momentum after a round."""

    round: Object
    theta: Floats
    momentum: Floats


@dataclass
class RoundReader:
    store: Path
    shapes: Shapes
    trusted: list[bytes]

    def read(self, key: str) -> bytes:
        require((self.store / key).is_file(), f"LOCO-23: {key} is absent", "missing")
        return (self.store / key).read_bytes()

    def packs_of(self, stem: str) -> ReadPack:
        return lambda pack: self.read(f"{stem}-{pack.sha256.hex()}.pack")

    def read_round(self, number: int) -> Object:
        round = open_object(self.read(round_key(number)), ROUND, self.trusted)
        require(round.body.round == number, "LOCO-24: a round has another number than its key")
        return round

    def checked(self, round: Object, theta: Floats, momentum: Floats) -> State:
        digests = self.shapes.digest(theta), self.shapes.digest(momentum)
        stated = round.body.theta, round.body.momentum
        require(digests == stated, "LOCO-25, LOCO-28, LOCO-30: the state is not the round's", "mismatch")
        return State(round, theta, momentum)

    def start(self, theta: Floats) -> State:
        round = self.read_round(0)
        require(self.shapes.digest(theta) == round.body.theta, "LOCO-25: another first theta", "wrong_base")
        return self.checked(round, theta, np.zeros_like(theta))

    def start_at_snapshot(self, number: int) -> State:
        stem = f"snapshots/{number:010}"
        snapshot = open_object(self.read(f"{stem}.snapshot"), SNAPSHOT, self.trusted)
        require(snapshot.body.round == number, "LOCO-24: a snapshot has another number than its key")
        round = self.read_round(number)
        require(snapshot.run == round.run == self.read_round(0).run, "LOCO-29: another run", "rollback")
        theta, momentum = (
            read_entries(self.shapes, packs, self.packs_of(stem), "wrong_base").values
            for packs in (snapshot.body.theta, snapshot.body.momentum)
        )
        return self.checked(round, theta, momentum)

    def read_member(self, round: Object, member: Table) -> tuple[Object, ReadPack]:
        stem = f"contributions/{round.body.round:010}-{member.rank:05}"
        data = self.read(f"{stem}.contribution")
        require(sha256(data) == member.contribution, f"LOCO-27: {stem} is not the member", "corrupt")
        contribution = open_object(data, CONTRIBUTION, self.trusted)
        place = contribution.run, contribution.body.round, contribution.body.rank
        require(place == (round.run, round.body.round, member.rank), f"LOCO-27: {stem} belongs elsewhere")
        return contribution, self.packs_of(stem)

    def catch_up(self, state: State) -> State:
        """Applies one round after another until the next is absent."""
        while (self.store / round_key(number := state.round.body.round + 1)).exists():
            round = self.read_round(number)
            follows = (round.run, round.body.parent) == (state.round.run, state.round.hash)
            require(follows, f"LOCO-26: round {number} does not follow the one before", "rollback")
            members = [self.read_member(round, member) for member in round.body.members]
            theta, momentum = take_step(self.shapes, state.theta, state.momentum, members, round.body)
            state = self.checked(round, theta, momentum)
        return state

"""Every code of the block encodings, at each of its lengths and at its largest value."""

from collections.abc import Sequence
from itertools import accumulate, product
from random import Random

from runner.cases import Case

from ..casework import block_case
from ..coder import DENSE, DENSE_XOR, ENCODINGS, OVERWRITE, RESIDUAL, WIDTHS, Coder, chunks
from ..edits import flip
from ..model import MIB
from ..planning import Plans, plan
from ..residual import Group, Streams, residual, streams_of
from ..samples import trained, weights
from ..sections import (
    bytes_of,
    lz4,
    lz4_sequence,
    planes,
    sized,
    stored,
    varint,
    zstd,
    zstd_blocks,
    zstd_frame,
    zstd_header,
)
from ..suites.plane_payloads import TEXT


def steps_case(base: Sequence[int], width: int, groups: list[Group], bits: int = 0, lowest: int = 0) -> Case:
    """The result follows from the formula in "Steps". `bits` is the number of exponent bits."""
    half, result = 1 << 8 * width - 1, list(base)
    members: list[Sequence[int]] = [range(len(base))]
    if bits:
        classes = [min(max(x % half // (half >> bits) - lowest, 0), len(groups) - 1) for x in base]
        members = [[i for i, found in enumerate(classes) if found == n] for n in range(len(groups))]
    for group, positions in zip(groups, members, strict=True):
        inverted = half - (1 << group.shift) if bits else 0
        for rank, step in zip(group.ranks, group.steps, strict=True):
            old = base[positions[rank]]
            new = ((old ^ inverted if old >= half else old) + (step << group.shift)) % (2 * half)
            result[positions[rank]] = new ^ inverted if new >= half else new
    payload = residual(groups, width, bits, lowest)
    old_bytes, new_bytes = (bytes(x) if width == 1 else bytes_of(x, width) for x in (base, result))
    return block_case("BLK-28", "ok", RESIDUAL, payload, old_bytes, new_bytes)


def signed(sizes: Sequence[int]) -> list[int]:
    return [-size if i % 3 == 1 else size for i, size in enumerate(sizes)]


def noise(rng: Random, count: int, width: int) -> list[int]:
    return [rng.getrandbits(8 * width) for _ in range(count)]


def in_classes(rng: Random, members: int, width: int = 1) -> list[int]:
    """That many elements for each of the 16 exponents of four bits, shuffled."""
    shift = 8 * width - 5
    base = [x & ~(15 << shift) | i % 16 << shift for i, x in enumerate(noise(rng, 16 * members, width))]
    return rng.sample(base, len(base))


def every_shift(width: int, first: int, as_floats: bool) -> Case:
    rng, top = Random(first), 8 * width - 1

    def group(shift: int) -> Group:
        most = 1 << top - shift
        sizes = [1, 1, most, most, *(rng.randint(1, most) for _ in range(8))]
        return Group(list(range(12)), signed(sizes), shift=shift)

    if not as_floats:
        return steps_case(noise(rng, 12, width), width, [group(first)])
    shifts = rng.sample(range(first, first + 16), 16)
    return steps_case(in_classes(rng, 12, width), width, [group(shift % (top + 1)) for shift in shifts], 4)


def exponent_bits(width: int, bits: int) -> Case:
    rng, shift = Random(bits), 8 * width - 1 - bits
    count = min(16, 1 << bits)
    lowest = (1 << bits) - count - (bits > 4)
    exponents = [0, lowest >> 1, lowest % 256, (1 << bits) - 1, *range(lowest, lowest + count)] * 3
    base = [
        x & ~((1 << bits) - 1 << shift) | e << shift
        for e, x in zip(exponents, noise(rng, 60, width), strict=False)
    ]
    groups = [Group([0, 2], [n + 1, -n - 1]) for n in range(count)]
    return steps_case(rng.sample(base, len(base)), width, groups, bits, lowest)


def one_class(width: int, bits: int, mode: int) -> Case:
    """A reader may take a short cut here, since ranks are positions. Steps still unfold negative floats."""
    rng = Random(width)
    ranks = sorted({0, 999, *rng.sample(range(1000), 100)})
    group = Group(ranks, signed([rng.choice([1, 1, 2, 100]) for _ in ranks]), mode, 1000 - len(ranks))
    return steps_case(noise(rng, 1000, width), width, [group], bits, lowest=(1 << bits - 1) * bool(mode))


def rank_mode(mode: int) -> Case:
    gaps = [0, (1 << mode >> 1) - 1, 255, 256, 65535, 65536, 1 << mode >> 2]
    ranks = [rank - 1 for rank in accumulate(gap + 1 for gap in gaps) if rank < MIB]
    ranks = sorted({*ranks, MIB - 1})
    return steps_case(bytes(MIB), 1, [Group(ranks, signed(range(1, len(ranks) + 1)), mode)])


def excesses(order: int, rice: bool) -> Case:
    if rice:
        values = [
            q << order | low
            for q in (0, 1, 31, 32, 63, 64, 255, 256, 4096, 65536)
            for low in (0, (1 << order) - 1)
        ]
    else:
        ends = [(1 << bits) - (1 << order) for bits in range(order, 65)]
        values = [min(max(end + near, 0), 2**63 - 2) for end in ends for near in (-1, 0)]
    group = Group(list(range(len(values))), signed([value + 2 for value in values]), rice=rice, order=order)
    return steps_case(noise(Random(order), len(values), 8), 8, [group])


def subsets(pairs: list[tuple[int, int]], of_ranks: bool) -> Case:
    """A class for each pair of m and u."""
    rng, groups = Random(str(pairs)), []
    for count, universe in pairs:
        chosen = sorted(rng.sample(range(universe), count))
        steps = signed([2 + i if i in chosen else 1 for i in range(universe)])
        as_ranks = Group(chosen, signed([1] * count), mode=0, skipped=universe - count)
        groups.append(as_ranks if of_ranks else Group(list(range(universe)), steps))
    return steps_case(in_classes(rng, 24), 1, groups + [Group()] * (16 - len(groups)), 4)


def lone_member(universe: int) -> Case:
    return steps_case(bytes(universe), 1, [Group([universe - 1], [1], mode=0, skipped=universe - 1)])


def contexts(seed: int, most: int) -> Case:
    """Each class's codes depend on the last class that had steps."""
    rng, groups = Random(seed), []
    sizes = [n for bits in range(most.bit_length()) for n in (0, (1 << bits) - 1, 1 << bits)]
    for _ in range(16):
        count = rng.choice(sizes)
        large = set(rng.sample(range(count), rng.choice([n for n in sizes if n <= count])))
        steps = signed([rng.randint(2, 8) if i in large else 1 for i in range(count)])
        ranks, mode = sorted(rng.sample(range(most), count)), rng.choice([0, 1, 2, 21])
        groups.append(Group(ranks, steps, mode, most - count, rng.randrange(5), rng.random() < 0.5))
    return steps_case(in_classes(rng, most), 1, groups, 4)


def crowded_class(count: int, members: int) -> Case:
    """`count` large steps among the first class's `members`, and then a small class if there is room."""
    rest = min(4, MIB - members)
    first = Group(list(range(members - count, members)), signed([2] * count), 0, members - count, rice=True)
    return steps_case(bytes(members) + b"\x08" * rest, 1, [first, Group([0, 3][:rest], [3, -1][:rest])], 4)


class WidenedStreams(Streams):
    """Adds `amount` to one code's value, and writes all else as before."""

    def __init__(self, which: int, amount: int) -> None:
        super().__init__()
        self.which, self.amount, self.codes, self.is_inside = which, amount, list[tuple[str, int]](), False

    def write(self, code: str, value: int, order: int = 0) -> None:
        if not self.is_inside:
            if len(self.codes) == self.which:
                largest = 2**64 - 2**order - 1
                value = value + self.amount if self.amount > 0 else largest + self.amount
            self.codes.append((code, order))
        outer, self.is_inside = self.is_inside, True
        getattr(Streams, code)(self, value, *([] if code == "unary" else [order]))
        self.is_inside = outer

    def unary(self, value: int) -> None:
        self.write("unary", value)

    def rice(self, value: int, order: int) -> None:
        self.write("rice", value, order)

    def golomb(self, value: int, order: int) -> None:
        self.write("golomb", value, order)


# Between them these have every field. No value of theirs could be 256 larger.
EVERY_FIELD = {
    "gaps": Group([1, 3], [1, -5], mode=21, shift=1, rice=True, order=20),
    "subset": Group([0, 1, 2, 3, 4, 5, 6, 7, 9], [1] * 8 + [3], mode=0, skipped=2),
}


def widened(group: Group, which: int, amount: int) -> Case:
    payload = streams_of([group], to=WidenedStreams(which, amount)).payload(1, 0)
    return block_case("BLK-28", "malformed", RESIDUAL, payload, bytes(16))


def widened_codes() -> Plans:
    for name, group in EVERY_FIELD.items():
        probe = WidenedStreams(-1, 0)
        streams_of([group], to=probe)
        for which, (code, order) in enumerate(probe.codes):
            # A relative code doubles its value, so it needs one bit more.
            bits = [8, 9, 16, 17, 32, 33, 63, 64] if code == "golomb" else [8, 16, 32]
            amounts = {f"plus-2-to-{n}": 2**n for n in bits if code == "golomb" or n - order <= 16}
            for label, amount in (
                amounts | ({"largest": 0, "nearly-largest": -1} if code == "golomb" else {})
            ).items():
                about = f"Code {which} of a residual, a {code}, is out of range ({label}) unless cut short."
                yield plan(f"blocks/wide-{name}-code-{which}-{label}", about, widened, group, which, amount)


def refused(ids: str, encoding: int, payload: bytes, length: int = 16, outcome: str = "malformed") -> Case:
    return block_case(ids, outcome, encoding, payload, bytes(length))


def overflows() -> Plans:
    for width in WIDTHS:
        bits = 8 * width
        for shift in 0, 1, bits - 2:
            most = 1 << bits - 1 - shift
            for size in sorted({most + 1, 2 * most, 2 * most + 2, 1 << bits, 2**64 >> shift, 2**64 - 1}):
                about = (
                    f"A step of size {size} at shift {shift} is too large, though it wraps to one that fits."
                )
                payload = residual([Group([0], [size], shift=shift)], width)
                yield plan(
                    f"blocks/wide-step-{width}-{shift}-{size:x}", about, refused, "BLK-27", RESIDUAL, payload
                )
        payload = residual([Group([0], [1], shift=bits)], width)
        about = "The shift is as large as the element."
        yield plan(f"blocks/wide-shift-of-{bits}", about, refused, "BLK-24", RESIDUAL, payload)
    for bits in 8, 16, 32:
        about = f"Each gap fits {bits} bits, and their sum wraps to a place within the block."
        payload = residual([Group([3, 2**bits + 1], [1, 1], mode=21)])
        yield plan(f"blocks/wide-rank-sum-{bits}", about, refused, "BLK-23", RESIDUAL, payload)
    for width in WIDTHS:
        for gaps in [[2**n] for n in (8, 16, 32, 63) if n < 8 * width] + [
            [256**width - 1],
            [3, 256**width - 1],
        ]:
            payload = varint(len(gaps)) + planes(bytes_of(gaps, width), width) + planes(b"x" * len(gaps))
            about = f"The gaps {gaps} lead past the block, unless they are cut or wrap."
            name = f"blocks/wide-gap-{width}-{len(gaps)}-{gaps[-1]:x}"
            yield plan(name, about, refused, "BLK-13", OVERWRITE, payload)


def unassigned_bits() -> Plans:
    frame, plain = zstd_frame(TEXT), residual([Group([1], [1])])
    for bit in range(2, 8):
        about = f"With bit {bit} cleared, this value would be a known one."
        payload = flip(1, 1 << bit)(planes(TEXT))
        yield plan(
            f"blocks/wide-method-bit-{bit}", about, refused, "BLK-6", DENSE, payload, outcome="unsupported"
        )
        if bit > 2:
            encoding = DENSE_XOR | 1 << bit
            yield plan(
                f"blocks/wide-encoding-bit-{bit}",
                about,
                refused,
                "BLK-1",
                encoding,
                planes(TEXT),
                outcome="unsupported",
            )
            payload = flip(0, 1 << bit)(planes(TEXT))
            yield plan(
                f"blocks/wide-group-bit-{bit}", "A reserved bit is set.", refused, "BLK-11", DENSE, payload
            )
    for bit in range(4, 8):
        about = "A bit after the last field of the fixed stream is set."
        yield plan(
            f"blocks/wide-padding-bit-{bit}", about, refused, "BLK-17", RESIDUAL, flip(3, 1 << bit)(plain)
        )
    for bits in 8, 16, 32:
        about = f"The frame declares 2^{bits} bytes more than it holds."
        payload = b"\0" + sized(1, zstd_header(16 + 2**bits, 8) + frame[6:])
        yield plan(f"blocks/wide-content-size-{bits}", about, refused, "BLK-9", DENSE, payload)
    for bits in 8, 16:
        about = f"A varint is 2^{bits} larger than what follows it."
        sizes = {
            "section": (DENSE, b"\0\1" + varint(len(frame) + 2**bits) + frame),
            "count": (OVERWRITE, varint(1 + 2**bits) + planes(b"\0") + planes(b"x")),
            "stream": (RESIDUAL, plain[:1] + varint(1 + 2**bits) + plain[2:]),
        }
        for name, (encoding, payload) in sizes.items():
            yield plan(f"blocks/wide-varint-of-{name}-{bits}", about, refused, "BLK-2", encoding, payload)


def with_extra_zeros(stream: str, count: int) -> Case:
    """The stream's last field ends with a byte, and whole bytes of zeros follow."""
    groups = (Group(list(range(n)), [1] * n, mode) for n in range(1, 16) for mode in range(1, 9))
    streams = (streams_of([group]) for group in groups)
    to = next(to for to in streams if len("".join(vars(to)[f"{stream}_bits"])) % 8 == 0)
    vars(to)[f"{stream}_bits"].append("0" * count)
    return refused("BLK-17", RESIDUAL, to.payload(1, 0))


def with_long_quotient(zeros: int) -> Case:
    """The first code's unary part is longer, and its fixed part is as before."""
    to = streams_of([Group([1], [1])])
    to.unary_bits.insert(0, "0" * zeros)
    return refused("BLK-18", RESIDUAL, to.payload(1, 0))


def stream_ends() -> Plans:
    for stream in "unary", "fixed":
        about = f"Just 8 bits are left in the {stream} stream."
        yield plan(f"blocks/wide-{stream}-stream-8-bits-left", about, with_extra_zeros, stream, 8)
    for zeros in 64, 256, 65536:
        about = f"The quotient of a golomb code is too large by {zeros}."
        yield plan(f"blocks/wide-quotient-{zeros}", about, with_long_quotient, zeros)


def section_of_size(size: int) -> Case:
    """Empty blocks fill the frame."""
    content = next(TEXT[:n] for n in (14, 15, 16) if (size - len(zstd_frame(TEXT[:n]))) % 3 == 0)
    frame = zstd_header(len(content)) + bytes(size - len(zstd_frame(content))) + zstd_blocks(content)
    return block_case("BLK-5", "ok", DENSE, b"\0" + sized(1, frame), content, content)


def long_overwrite(gaps: list[int], gap_width: int, rotated: bool = False) -> Case:
    result, values = bytearray(MIB), (bytes(range(1, 252)) * (len(gaps) // 251 + 1))[: len(gaps)]
    for end, value in zip(accumulate(gap + 1 for gap in gaps), values, strict=True):
        result[end - 1] = value
    listed = bytes(gaps) if gap_width == 1 else bytes_of(gaps, gap_width)
    payload = varint(len(gaps)) + planes(listed, gap_width, rotated, (zstd,)) + planes(values, methods=(lz4,))
    return block_case("BLK-13 BLK-5", "ok", OVERWRITE, payload, bytes(MIB), bytes(result))


def lz4_literals(content: bytes) -> bytes:
    return sized(2, lz4_sequence(content))


def whole_block(encoding: int, width: int, count: int, method: int = 0) -> Case:
    rng = Random(count)
    base = weights(rng, count, width) if count < 1000 else rng.randbytes(count * width)
    result = trained(rng, base, width, 0.5) if count < 1000 else rng.randbytes(count * width)
    coder = Coder(rng, methods=([stored, zstd, lz4_literals][method],), widths=(width,), rotations=(True,))
    return block_case("BLK-28", "ok", encoding, coder.payload(encoding, base, result), base, result)


def plane_groups() -> Plans:
    for size in 255, 256, 2**14 - 1, 2**14, 2**16, 2**20, 2**21 - 1:
        about = f"A section has {size} bytes. The largest varint is 2^21 - 1."
        yield plan(f"blocks/code-varint-{size}", about, section_of_size, size)
    for count in 127, 128, 256, 2**14, 2**16, MIB:
        yield plan(
            f"blocks/code-overwrite-count-{count}",
            f"{count} bytes are replaced.",
            long_overwrite,
            [0] * count,
            1,
        )
    for width, rotated in product(WIDTHS, (False, True)):
        gaps = [gap for gap in (127, 128, 255, 256, 32768, 65535, 65536, 2**19) if gap < 256**width] + [
            255
        ] * 300
        about = f"Gaps of {width} bytes reach their largest values, and the positions pass 2^16."
        yield plan(
            f"blocks/code-gaps-{width}" + "-rotated" * rotated, about, long_overwrite, gaps, width, rotated
        )
    for (name, encoding), width in product(ENCODINGS.items(), WIDTHS):
        for count in 1, 7, 15, 16, 17, 31, 33, 63, 64, 65, 129, 257:
            about = f"A block of {count} elements of width {width} leaves a tail for vector code."
            yield plan(f"blocks/code-{name}-{width}-by-{count}", about, whole_block, encoding, width, count)
    for width, method in product(WIDTHS, range(3)):
        about = f"A whole block of noise has width {width}, and sections of method {method}."
        yield plan(
            f"blocks/code-noise-{width}-{method}", about, whole_block, DENSE_XOR, width, MIB // width, method
        )


def residuals() -> Plans:
    for width in WIDTHS:
        for shift in range(8 * width):
            about = f"Integers of width {width} take steps of every size at shift {shift}."
            yield plan(f"blocks/code-shift-{width}-{shift}", about, every_shift, width, shift, False)
        for shift in range(0, 8 * width, 16):
            about = f"Floats of width {width} take steps of every size, at another shift in each class."
            yield plan(f"blocks/code-float-shifts-{width}-{shift}", about, every_shift, width, shift, True)
        for bits in range(1, min(16, 8 * width)):
            about = f"Floats have {bits} exponent bits, and lie below, in and above the range of the classes."
            yield plan(f"blocks/code-exponent-{width}-{bits}", about, exponent_bits, width, bits)
    for (width, bits), mode in product([(1, 4), (2, 5), (2, 8), (4, 8), (8, 11)], (0, 4)):
        about = f"Floats of width {width}, with every exponent and sign, are all in one class (mode {mode})."
        yield plan(f"blocks/code-one-class-{width}-{bits}-{mode}", about, one_class, width, bits, mode)
    for mode in range(1, 22):
        yield plan(
            f"blocks/code-mode-{mode}",
            f"Ranks in mode {mode} reach the end of the largest block.",
            rank_mode,
            mode,
        )
    for order in range(64):
        about = f"Excesses in golomb({order}) have the least and the greatest value of each length."
        yield plan(f"blocks/code-golomb-{order}", about, excesses, order, False)
    for order in range(21):
        yield plan(
            f"blocks/code-rice-{order}",
            f"Excesses in rice({order}) have quotients up to 2^16.",
            excesses,
            order,
            True,
        )
    pairs = [(count, universe) for universe in range(1, 25) for count in range(1, universe + 1)]
    for (number, part), of_ranks in product(enumerate(chunks(pairs, 16)), (True, False)):
        field = "ranks" if of_ranks else "large-steps"
        about = f"The {field} are subset(m, u) for each of {part}. Where 2m = u, the list has the members."
        yield plan(f"blocks/order-subset-of-{field}-{number}", about, subsets, part, of_ranks)
    for universe in (2**bits + more for bits in range(5, 21) for more in (0, 1) if 2**bits + more <= MIB):
        about = f"The order of subset(1, {universe}) lies just beside a power of two."
        yield plan(f"blocks/code-subset-1-of-{universe}", about, lone_member, universe)
    for seed in range(12):
        about = "Sixteen classes, some without steps, have counts beside powers of two."
        yield plan(f"blocks/code-contexts-{seed}", about, contexts, seed, 512 if seed < 3 else 16)
    for family, count, members in (
        ("code", 2**16 + 2, 2**16 + 2),
        ("code", 2**16, 2**17 + 1),
        ("large", MIB, MIB),
    ):
        about = f"One class has {count} large steps among {members} members."
        yield plan(f"blocks/{family}-steps-{count}-of-{members}", about, crowded_class, count, members)


def cases() -> Plans:
    for sweep in plane_groups, residuals, widened_codes, overflows, unassigned_bits, stream_ends:
        yield from sweep()

"""Sections and plane groups. No library compresses here, since its output would change with its version."""

from collections.abc import Callable, Sequence

from .flat import little

ZSTD_MAGIC = bytes.fromhex("28b52ffd")
ZSTD_BLOCK = 1 << 17

# Makes a section of some content.
Method = Callable[[bytes], bytes]


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def sized(method: int, content: bytes) -> bytes:
    return bytes([method]) + varint(len(content)) + content


def zstd_blocks(content: bytes, block_size: int = ZSTD_BLOCK) -> bytes:
    """Raw and run-length blocks."""
    out = bytearray()
    for start in range(0, len(content), block_size):
        piece = content[start : start + block_size]
        run = piece == piece[:1] * len(piece)
        out += little(len(piece) << 3 | run << 1 | (start + block_size >= len(content)), 3)
        out += piece[:1] if run else piece
    return bytes(out)


def zstd_header(size: int, field_size: int = 0) -> bytes:
    field_size = field_size or (1 if size < 256 else 2 if size < 65792 else 4)
    descriptor = 0x20 | (field_size.bit_length() - 1) << 6
    return ZSTD_MAGIC + bytes([descriptor]) + little(size - 256 * (field_size == 2), field_size)


def zstd_frame(content: bytes) -> bytes:
    return zstd_header(len(content)) + zstd_blocks(content)


def lz4_sequence(literals: bytes, offset: int = 0, length: int = 4) -> bytes:
    def more(count: int) -> bytes:
        return b"\xff" * ((count - 15) // 255) + bytes([(count - 15) % 255]) if count >= 15 else b""

    head = bytes([min(len(literals), 15) << 4 | min(length - 4, 15)]) + more(len(literals)) + literals
    return head + little(offset, 2) + more(length - 4) if offset else head


def lz4_block(content: bytes) -> bytes:
    out, seen, start, at = bytearray(), dict[bytes, int](), 0, 0
    while at <= len(content) - 12:
        word = content[at : at + 4]
        source, seen[word] = seen.get(word, -65536), at
        if at - source > 65535:
            at += 1
            continue
        length = 4
        for stride in 4096, 64, 1:
            while at + length + stride <= len(content) - 5 and content.startswith(
                content[at + length : at + length + stride], source + length
            ):
                length += stride
        out += lz4_sequence(content[start:at], at - source, length)
        start = at = at + length
    return bytes(out + lz4_sequence(content[start:]))


def stored(content: bytes) -> bytes:
    return b"\0" + content


def zstd(content: bytes) -> bytes:
    return sized(1, zstd_frame(content))


def lz4(content: bytes) -> bytes:
    return sized(2, lz4_block(content))


def numbers_of(data: bytes, width: int) -> list[int]:
    return [int.from_bytes(data[at : at + width], "little") for at in range(0, len(data), width)]


def bytes_of(numbers: Sequence[int], width: int) -> bytes:
    return b"".join(little(number, width) for number in numbers)


def planes(
    data: bytes, width: int = 1, rotated: bool = False, methods: Sequence[Method] = (stored,)
) -> bytes:
    """The planes take their methods in turn."""
    if rotated:
        whole = int.from_bytes(data, "little")
        lowest_bits = int.from_bytes(little(1, width) * (len(data) // width), "little")
        data = little(whole << 1 & ~lowest_bits | whole >> 8 * width - 1 & lowest_bits, len(data))
    sections = (methods[j % len(methods)](data[j::width]) for j in range(width))
    return bytes([width.bit_length() - 1 | rotated << 2]) + b"".join(sections)

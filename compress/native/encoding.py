"""The values that a native model's file is made of, as the loader in `c/decoct.c` reads them."""

import struct


def numbers(*values: int) -> bytes:
    """Encodes whole numbers seven bits to a byte, lowest first. A byte's top bit says that more follow."""
    encoded = bytearray()
    for value in values:
        while value >= 128:
            encoded.append(value & 127 | 128)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def doubles(*values: float) -> bytes:
    return struct.pack(f"<{len(values)}d", *values)


def piece(text: str) -> bytes:
    encoded = text.encode(errors="replace")
    return numbers(len(encoded)) + encoded


def string(text: str) -> bytes:
    """Encodes a text with the zero that ends it in C."""
    return piece(text + "\0")

"""OpenAI's upload form, read and written anew as it streams past."""

from collections.abc import Iterator
from contextlib import contextmanager

from aisoc_cost.dialects.forms import FormReader, Part, new_boundary, opening
from aisoc_cost.errors import BadRequest

_EXPIRY = (b"expires_after[anchor]", b"expires_after[seconds]")
_MOST_FIELD_BYTES = 4_096


class FileForm:
    def __init__(self, content_type: bytes) -> None:
        with _explained():
            self._reader = FormReader(content_type)
        self._boundary, self.content_type = new_boundary()

    def feed(self, chunk: bytes) -> bytes:
        """The part of the file that is in this chunk."""
        with _explained():
            self._reader.write(chunk)
            data = b"".join(piece for file in self._named(b"file") for piece in file.data)
            for part in self._reader.parts:
                part.data = [] if part.name == b"file" else [memoryview(b"".join(part.data))]
            if sum(len(piece) for part in self._reader.parts for piece in part.data) > _MOST_FIELD_BYTES:
                raise ValueError("its other fields are too long")
            if len(self._named(b"file")) > 1:
                raise ValueError("it has several files")
            if not all(b"batch".startswith(b"".join(part.data)) for part in self._named(b"purpose")):
                raise ValueError("it has another purpose")
        return data

    def head(self) -> bytes:
        """What goes before the file, once that has begun."""
        (file,) = self._named(b"file")
        file.filename = file.filename or b"batch.jsonl"
        return b"%sbatch\r\n%s" % (opening(self._boundary, Part(name=b"purpose")), opening(self._boundary, file))

    def tail(self) -> bytes:
        """What goes after the file."""
        with _explained():
            fields = [part for part in self._reader.finish() if part.name in _EXPIRY]
            if [b"".join(part.data) for part in self._named(b"purpose")] != [b"batch"]:
                raise ValueError("it does not give that purpose")
        written = b"".join(b"%s%s\r\n" % (opening(self._boundary, part), b"".join(part.data)) for part in fields)
        return b"\n\r\n%s--%s--\r\n" % (written, self._boundary)

    def _named(self, name: bytes) -> list[Part]:
        return [part for part in self._reader.parts if part.name == name]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadRequest(f"An upload must be a form with `purpose=batch` and one `file`, but {error}.") from None

"""OpenAI's upload form, read and written as it streams past."""

import secrets
from typing import Any

from python_multipart.multipart import MultipartParser, parse_options_header

from aisoc_cost.errors import BadRequest

_PASSED_FIELDS = (b"purpose", b"expires_after[anchor]", b"expires_after[seconds]")
_LONGEST_FIELD, _MOST_PARTS = 1_024, 20
_ONLY_BATCHES = "Only the file of a batch can be uploaded, as a form with `purpose=batch` and one `file`."


class Form:
    def __init__(self, content_type: bytes) -> None:
        kind, options = parse_options_header(content_type)
        if kind != b"multipart/form-data" or not options.get(b"boundary"):
            raise BadRequest(_ONLY_BATCHES)
        events = ("part_begin", "header_field", "header_value", "header_end", "headers_finished", "part_data", "end")
        callbacks: Any = {f"on_{event}": getattr(self, f"_{event}") for event in events}
        self._parser = MultipartParser(options[b"boundary"], callbacks)
        self._fields: dict[bytes, bytes] = {}
        self._data: list[bytes] = []
        self._header = self._name = self._filename = b""
        self._has_ended = False
        self._boundary = secrets.token_hex(16).encode()
        self.content_type = f"multipart/form-data; boundary={self._boundary.decode()}"

    def feed(self, chunk: bytes) -> bytes:
        """The part of the file that is in this chunk."""
        try:
            self._parser.write(chunk)
        except ValueError:
            raise BadRequest("The body is not a well-formed multipart form.") from None
        data, self._data = b"".join(self._data), []
        return data

    def head(self) -> bytes:
        """What goes before the file, once that has begun."""
        filename = self._filename.translate(None, b'"\\\r\n') or b"batch.jsonl"
        described = b'name="file"; filename="%s"\r\nContent-Type: application/octet-stream' % filename
        return self._part(b'name="purpose"') + b"batch\r\n" + self._part(described)

    def tail(self) -> bytes:
        """What goes after the file. Raises if the whole form turns out not to be a batch's."""
        if not self._has_ended or self._fields.get(b"purpose") != b"batch":
            raise BadRequest(_ONLY_BATCHES)
        others = (name for name in _PASSED_FIELDS[1:] if name in self._fields)
        fields = (b"%s%s\r\n" % (self._part(b'name="%s"' % name), self._fields[name]) for name in others)
        return b"\n\r\n%s--%s--\r\n" % (b"".join(fields), self._boundary)

    def _part(self, description: bytes) -> bytes:
        return b"--%s\r\nContent-Disposition: form-data; %s\r\n\r\n" % (self._boundary, description)

    def _part_begin(self) -> None:
        self._name = b""

    def _header_field(self, data: bytes, start: int, end: int) -> None:
        self._header = _short(self._header + data[start:end])

    _header_value = _header_field

    def _header_end(self) -> None:
        header, self._header = self._header, b""
        if header.lower().startswith(b"content-disposition"):
            options = parse_options_header(header)[1]
            self._name, self._filename = options.get(b"name", b""), self._filename or options.get(b"filename", b"")

    def _headers_finished(self) -> None:
        is_another_purpose = self._fields.get(b"purpose", b"batch") != b"batch"
        if is_another_purpose or self._name in self._fields or len(self._fields) == _MOST_PARTS:
            raise BadRequest(_ONLY_BATCHES)
        self._fields[self._name] = b""

    def _part_data(self, data: bytes, start: int, end: int) -> None:
        if self._name == b"file":
            self._data.append(data[start:end])
        else:
            self._fields[self._name] = _short(self._fields[self._name] + data[start:end])

    def _end(self) -> None:
        self._has_ended = True


def _short(text: bytes) -> bytes:
    if len(text) > _LONGEST_FIELD:
        raise BadRequest(f"A field or header of the form is over {_LONGEST_FIELD:,} bytes long.")
    return text

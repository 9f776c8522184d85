"""The instructions of pooling and element-wise steps."""

from collections.abc import Iterator

from tilewright.errors import DoesNotFit
from tilewright.tpu import isa
from tilewright.tpu.graph import ChipStep, Elementwise, Matrix, Pooling
from tilewright.tpu.isa import Role
from tilewright.tpu.operands import Located, Mover
from tilewright.tpu.patterns import Box, span
from tilewright.tpu.placement import Ring

_BLOCK_ELEMENTS = 2**20


def write_vector(mover: Mover, step: ChipStep, input_room: range, outputs: Ring) -> None:
    inputs = Ring(input_room)
    pools = isinstance(step, Pooling)
    streamed = [x for x in step.operands if mover.resident(step, x.view) is None]

    def size(matrix: Matrix, box: Box) -> int:
        first, last = span(matrix.pattern, box)
        return min(last - first, box.size) * mover.itemsize(matrix.view)

    def fits(box: Box) -> bool:
        made = (box.rows if pools else box.size) * mover.itemsize(step.output)
        output_fits = mover.resident(step, step.output) is not None or made <= len(outputs.room)
        # With room for three operands, the ring never wraps the second onto the first.
        inputs_fit = all((2 * len(streamed) - 1) * size(x, box) <= len(input_room) for x in streamed)
        return output_fits and inputs_fit and (box.size <= _BLOCK_ELEMENTS or (pools and box.rows == 1))

    def boxes(box: Box) -> Iterator[Box]:
        if fits(box):
            yield box
            return
        if box.rows == 1 and (pools or box.columns == 1):
            raise DoesNotFit(f"Layer {step.name}: the inputs of one result do not fit the buffer. Enlarge it.")
        for half in _halves(box):
            yield from boxes(half)

    def located(role: Role, matrix: Matrix, box: Box) -> Located:
        if (address := mover.resident(step, matrix.view)) is not None:
            found = Located(address, matrix.pattern, box)
        else:
            found = mover.fetch(matrix, box, inputs.take(size(matrix, box)))
        mover.configure(role, matrix, found.pattern)
        return found

    for box in boxes(step.source.pattern.whole):
        source = located(Role.INPUT, step.source, box)
        fields = source.fields()
        if isinstance(step, Pooling):
            if not source.pattern:  # it was gathered from the host, whose pattern still knows the padding
                fields |= {"mask": Role.HOST, "row": box.row}
            mover.finish(step, Box(box.row, box.rows, 0, 1), outputs, isa.Pool, **fields, reduction=step.reduction)
            continue
        assert isinstance(step, Elementwise)
        if step.second:
            second = located(Role.SECOND, step.second, box)
            fields = second.fields() | fields | {"second": second.address}
        mover.finish(step, box, outputs, isa.Combine, **fields, operator=step.operator)


def _halves(box: Box) -> tuple[Box, Box]:
    if box.rows > 1:
        half = box.rows // 2
        return box._replace(rows=half), box._replace(row=box.row + half, rows=box.rows - half)
    half = box.columns // 2
    return box._replace(columns=half), box._replace(column=box.column + half, columns=box.columns - half)

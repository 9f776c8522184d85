"""Programs that users write: their text, their bytes, their timing and their mistakes."""

import dataclasses

import numpy as np
import pytest
from tpu.machines import small

from tilewright import UserError, simulate
from tilewright.tpu import isa
from tilewright.tpu.encoding import assemble, decode, disassemble, encode

X = np.arange(-6, 6, dtype=np.int8).reshape(3, 4)
W = np.arange(-8, 8, dtype=np.int8).reshape(4, 4)
PROGRAM = """format 1
read_host    source=0 rows=3 columns=4 target=0
read_weights source=0 rows=4 columns=4
wait         unit=matrix on=link_in
matmul       source=0 rows=3 columns=4 filters=4 target=0
set_config   operand=output type=int32
sync
activate     source=0 rows=3 columns=4 target=64 function=relu  # 32-bit sums, exactly
sync
write_host   source=64 rows=3 columns=4 target=16
halt
"""


@pytest.fixture
def execute(tmp_path):
    def run(text):
        (tmp_path / "sample.tpu").write_text(text)
        return simulate(tmp_path / "sample.tpu", small(), input=X, weights=W)

    return run


@pytest.mark.parametrize("option, operand", [("input", "host"), ("weights", "weights")])
@pytest.mark.parametrize("dtype", ["int64", "int32", "float32"])
def test_an_array_of_another_type_is_not_taken_for_bytes(tmp_path, option, operand, dtype):
    (tmp_path / "sample.tpu").write_text(PROGRAM)
    arrays = {"input": X, "weights": W}
    arrays[option] = arrays[option].astype(dtype)
    with pytest.raises(UserError, match=f"the {operand} operand is int8, and its array is {dtype}"):
        simulate(tmp_path / "sample.tpu", small(), **arrays)


def test_a_written_program_runs_with_its_units_overlapped(execute):
    result = execute(PROGRAM)
    np.testing.assert_array_equal(result.output, np.maximum(X.astype(np.int32) @ W, 0), strict=True)
    # 12 bytes at 4 a cycle beside 16 at 2; a shift of 4; 3 rows and a drain of 6; 3 rows; 48 bytes at 4.
    spans = [("link_in", 0, 3), ("weights", 0, 8), ("shift", 8, 12), ("matrix", 12, 15), ("activation", 21, 24)]
    assert [event[:3] for event in result.timeline] == [*spans, ("link_out", 24, 36)]
    assert result.shares == (3, 8, 4, 21)


@pytest.mark.parametrize(
    "old, new, message",
    [
        (
            "int32\nsync",
            "int32",
            r"5 \(activate\): it reads words 0 to 11 of the accumulators in cycle 0, but instruction 3 .* 21",
        ),
        (
            "exactly\nsync",
            "",
            r"7 \(write_host\): it reads bytes 64 to 111 of the buffer.*wait unit=link_out on=activation",
        ),
        (
            "target=0\nset",
            "target=0\nread_host columns=2\nset",
            r"4 \(read_host\): it overwrites bytes 0 to 1 of the buffer",
        ),
        (
            "target=64",
            "target=4090",
            r"6 \(activate\): bytes 4,090 to 4,137 of the buffer are out of range: there are 4,096",
        ),
        (
            "filters=4 target=0",
            "filters=4 target=250",
            r"3 \(matmul\): words 250 to 261 of the accumulators are out of range",
        ),
        (
            "matmul       source=0",
            "matmul source=1",
            r"3 \(matmul\): it reads bytes 1 to 12 of the buffer, and nothing has",
        ),
        (
            "read_weights source=0",
            "read_weights source=8",
            r"1 \(read_weights\): it reads bytes 8 to 23 of the weight memory",
        ),
        ("read_weights source=0 rows=4 columns=4", "nop", r"3 \(matmul\): the weight FIFO is empty"),
        ("wait ", "read_weights\n" * 4 + "wait ", r"5 \(read_weights\): the FIFO holds 64 B"),
        ("filters=4", "filters=5", r"3 \(matmul\): it takes 4 × 5 weights"),
        ("filters=4", "filters=4 accumulate", r"3 \(matmul\): it reads words 0 to 11 of the accumulators, and nothing"),
        ("filters=4", "filters=4 resume", r"3 \(matmul\): resume needs one tile"),
        ("type=int32", "type=int8 zero=200", r"4 \(set_config\): a zero point of 200 is no value of int8"),
        ("relu", "relu scale=nan", r"6 \(activate\): scale, low and high are nan, -inf and inf"),
        ("halt", "call_host", r"9 \(call_host\): the program has 0 host routines"),
    ],
)
def test_a_mistake_names_its_instruction(execute, old, new, message):
    assert old in PROGRAM
    with pytest.raises(UserError, match=f"Instruction {message}"):
        execute(PROGRAM.replace(old, new))


@pytest.mark.parametrize(
    "line, message",
    [
        ("matmull", '"matmull" is not an instruction'),
        ("matmul depth=3", 'matmul has no field "depth"'),
        ("matmul rows=-1", 'rows cannot be "-1". Give a non-negative whole number of 32 bits'),
        ("matmul rows=1,024", 'rows cannot be "1,024"'),
        ("matmul rows=1 rows=2", "rows is given twice"),
        ("activate function=gelu", "Give one of none, relu, sigmoid, tanh"),
        ("set_config rows=3", "Give a list of size:step:window"),
        ("format 3", "This version reads format 1 or 2"),
    ],
)
def test_the_assembler_names_the_line(line, message):
    with pytest.raises(UserError, match=f"Line 2: .*{message}"):
        assemble(f"nop\n{line}")


def test_spelling_is_free():
    assert assemble("\r\n  MatMul\tRows = 0x10, keep, filters=2 # a remark\r\n") == (
        isa.Matmul(rows=16, keep=True, filters=2),
    )


def test_a_compiled_program_survives_text_and_bytes():
    compiled = simulate("O[k,p] += W[k,c,r] * I[c,p+r-1]", small(), size="k=5,c=3,p=9,r=3").program
    program = (*compiled.instructions, *(kind() for kind in isa.FORMATS))
    assert any(isinstance(x, isa.MatmulTile) and len(x.box) == 4 for x in program)
    assert assemble(disassemble(program)) == program == decode(encode(program))
    assert assemble(compiled.text()) == compiled.instructions == decode(compiled.binary())


def test_the_encoding_is_fixed():
    wait = isa.Wait(unit=isa.Unit.ACTIVATION, on=isa.Unit.MATRIX, behind=258)
    assert encode([wait, isa.Halt()]) == b"\x89TWP\x01" + bytes([5, 3, 2, 2, 1, 0, 0, 1])
    with pytest.raises(UserError, match="Instruction 0 is damaged or cut short"):
        decode(encode([wait])[:-1])


def test_the_manual_lists_every_instruction_and_field(pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "simulator.md").read_text(encoding="utf-8")
    names = {
        name
        for kind, form in isa.FORMATS.items()
        for name in (form.mnemonic, *(x.name for x in dataclasses.fields(kind)))
    }
    assert [name for name in names if f"`{name}`" not in manual] == []
    assert PROGRAM in manual


@pytest.mark.parametrize("name", ["program.tpu", "program.tpub"])
def test_a_program_of_format_1_runs_as_it_did(pytestconfig, name):
    x, w = (
        (np.arange(36).reshape(9, 4) % 7 - 3).astype(np.int8),
        (np.arange(60).reshape(12, 5) % 11 - 5).astype(np.int8),
    )
    result = simulate(pytestconfig.rootpath / "tests" / "format1" / name, "tpu-v1", input=x, weights=w)
    padded = np.pad(x.astype(int), ((1, 1), (0, 0)))
    sums = np.stack([padded[row : row + 3].ravel() @ w for row in range(8)])
    np.testing.assert_array_equal(result.output, 2 * np.rint(np.maximum(sums, 0) / 8).reshape(4, 2, 5).max(axis=1))
    assert [layer.cycles.total for layer in result.layers] == [1883, 4]
    assert result.energy_pj == pytest.approx(11_492_235.348)


def test_a_saved_compiled_program_says_why_it_cannot_run(tmp_path):
    simulate("O[m,k] += I[m,c] * W[c,k]", small(), size="m=2,c=2,k=2", program=tmp_path / "saved.tpub")
    with pytest.raises(UserError, match=r"\(launch\): it needs a compiled model's tasks"):
        simulate(tmp_path / "saved.tpub", small())

import io
import struct
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import c2s_cvx as c2s
from c2s_cvx import TooLargeError
from c2s_cvx._support import child, matlab
from c2s_cvx.cli import main
from c2s_cvx.files import read_arrays, write_arrays

BOTH = pytest.mark.parametrize("suffix", [".npz", ".mat"])
TEXT = ["007", "NA", "", "a ", "é☃", "=1+\U0001f600"]


@BOTH
def test_numbers_and_text_come_back(tmp_path, suffix):
    arrays = {
        "file": np.arange(6.0).reshape(2, 3),
        "ids": np.array([2**62, -1]),
        "text": TEXT,
        "word": "a b ",
    }
    write_arrays(path := tmp_path / f"arrays{suffix}", arrays)
    back = read_arrays(path)
    assert {name: array.ravel().tolist() for name, array in back.items()} == {
        name: np.ravel(array).tolist() for name, array in arrays.items()
    }
    assert back["file"].shape == (2, 3) and list(read_arrays(path, {"ids"})) == ["ids"]


@BOTH
def test_a_cut_anywhere_is_noticed(tmp_path, suffix):
    write_arrays(path := tmp_path / f"arrays{suffix}", {"first": np.ones(3), "second": np.ones((2, 2))})
    whole = path.read_bytes()
    # The format has no end mark, so a cut between two variables leaves a whole .mat file.
    between = {128, 128 + 8 + struct.unpack("<I", whole[132:136])[0]} if suffix == ".mat" else set()
    for size in set(range(0, len(whole), 4)) - between:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"cut short.*Copy it again"):
            read_arrays(path, {"first"})


@pytest.mark.parametrize("shape", [(6,), (2, 3), (0,)])
def test_cell_arrays_are_those_that_scipy_would_write(tmp_path, shape):
    text = np.resize(TEXT, shape)
    write_arrays(tmp_path / "ours.mat", {"text": text})
    scipy.io.savemat(tmp_path / "theirs.mat", {"text": text.astype(object)}, oned_as="column")
    ours, theirs = (scipy.io.loadmat(tmp_path / f"{name}.mat")["text"] for name in ("ours", "theirs"))
    assert [cell.tolist() for cell in ours.flat] == [cell.tolist() for cell in theirs.flat]
    assert ours.shape == theirs.shape or not text.size


def test_matlabs_own_kinds(tmp_path):
    contents = {"X": scipy.sparse.csc_array(np.eye(2)), "ids": np.array(["ab", "c"]), "options": {"a": 1}}
    scipy.io.savemat(path := tmp_path / "workspace.mat", contents, do_compression=True)
    back = read_arrays(path, {"X", "ids"})
    assert back["X"].tolist() == [[1, 0], [0, 1]] and back["ids"].tolist() == ["ab", "c"]
    with pytest.raises(ValueError, match="'options' is a MATLAB struct"):
        read_arrays(path)
    scipy.io.savemat(path, {"Xs": np.array([np.ones(2), np.ones(3)], dtype=object)})
    with pytest.raises(ValueError, match="Stack it"):
        read_arrays(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM".ljust(388, b"\0") + b"\x89HDF", r"v7\.3.*'-v7'"),
        (b"# Created by Octave 9.4.0\n# name: theta\n# type: scalar\n1\n" * 4, "'-v7'.*text format"),
        (struct.pack("<5i2sd", 0, 1, 1, 0, 2, b"x", 1.0), "-v4.*'-v7'"),
    ],
)
def test_other_mat_formats_get_the_command_that_writes_ours(tmp_path, contents, message):
    (path := tmp_path / "answer.mat").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        read_arrays(path)


def test_pickles_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.savez(tmp_path / "trap.npz", X=np.array([Trap()]))
    with pytest.raises(ValueError, match="pickled"):
        read_arrays(tmp_path / "trap.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("side", "error"), [(10**6, TooLargeError), (20_000, ValueError)])
@BOTH
def test_a_header_that_claims_too_much_is_refused_unread(tmp_path, monkeypatch, suffix, side, error):
    path = tmp_path / f"huge{suffix}"
    if suffix == ".npz":
        header = {"descr": "<f8", "fortran_order": False, "shape": (side, side)}
        np.lib.format.write_array_header_1_0(entry := io.BytesIO(), header)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("X.npy", entry.getvalue())
    else:
        scipy.io.savemat(path, {"X": np.ones((3, 7))})  # without our checksum
        path.write_bytes(path.read_bytes().replace(struct.pack("<ii", 3, 7), struct.pack("<ii", side, side)))
    monkeypatch.setattr(np.lib.format, "read_array", lambda *_, **__: pytest.fail("read"))
    monkeypatch.setattr(matlab, "loadmat", lambda *_, **__: pytest.fail("read"))
    monkeypatch.setattr(child, "call", lambda function, *arguments: function(*arguments))
    with pytest.raises(error, match=rf"'X' .*\({side}, {side}\)"):
        read_arrays(path)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(stream, *_, **__):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    write_arrays(path := tmp_path / "arrays.mat", {"x": 1.0})
    monkeypatch.setattr(matlab, "savemat", full_disk)
    with pytest.raises(OSError, match="No space left"):
        write_arrays(path, {"x": 2.0})
    assert read_arrays(path)["x"] == 1 and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    [
        ("a.csv", {}, "must end in"),
        ("a.npz", {"x": [None]}, "numbers or text"),
        ("a.mat", {"_x": 1}, "cannot name"),
    ],
)
def test_what_cannot_be_written(tmp_path, name, arrays, message):
    with pytest.raises(ValueError, match=message):
        write_arrays(tmp_path / name, arrays)


def test_a_loop_of_links_is_refused(tmp_path):
    (path := tmp_path / "loop.npz").symlink_to(path)
    with pytest.raises(OSError, match=r"cannot write .*loop\.npz"):
        write_arrays(path, {"x": 1.0})
    assert main(["solve", "--out", str(path)]) == 2


PROBLEM = {"X": [[1.0], [2.0]], "y": [1.0, 3.0], "attribute": [1, 1], "user": [1, 2], "lambdas": [1, 1, 1]}
MATLAB_DOUBLE, MATLAB_UINT8, MATLAB_OBJECT = 6, 9, 17


def mat_bytes(variables, **options):
    scipy.io.savemat(stream := io.BytesIO(), variables, **options)
    return stream.getvalue()


def element(kind, payload):
    return struct.pack("<II", kind, len(payload)) + payload + bytes(-len(payload) % 8)


def matlab_object(name, class_name):
    """What MATLAB writes for a string, a table or a date."""
    texts = b"".join(element(1, text.encode()) for text in (name, "MCOS", class_name))
    reference = mat_bytes({"a": np.uint32([1, 2])})[128:]
    return element(14, element(6, struct.pack("<II", MATLAB_OBJECT, 0)) + texts + reference)


def test_whole_doubles_that_matlab_stored_as_bytes_stay_doubles(tmp_path):
    flags = [element(6, struct.pack("<II", kind, 0)) for kind in (MATLAB_UINT8, MATLAB_DOUBLE)]
    (path := tmp_path / "a.mat").write_bytes(mat_bytes({"x": np.uint8([200, 3])}).replace(*flags))
    assert scipy.io.loadmat(path)["x"].dtype == np.uint8
    assert (-2 * read_arrays(path)["x"]).tolist() == [[-400.0, -6.0]]


def test_other_classes_keep_their_values(tmp_path):
    contents = {"z": np.array([[1 + 2j]]), "single": np.float32([[0.5]]), "flag": np.array([[True]])}
    (path := tmp_path / "a.mat").write_bytes(mat_bytes(contents))
    assert {name: array.item() for name, array in read_arrays(path).items()} == {
        name: array.item() for name, array in contents.items()
    }


def test_the_rest_of_a_workspace_does_not_spoil_a_problem(tmp_path):
    mask = scipy.sparse.csc_array(([True], ([0], [0])), shape=(10**5, 10**5))
    # p, Y and task would matter in a SPLIT problem.
    others = {"mask": mask, "Y": mask, "task": {"a": 1}}
    objects = matlab_object("when", "datetime") + matlab_object("p", "inputParser")
    (path := tmp_path / "a.mat").write_bytes(mat_bytes(PROBLEM | others, do_compression=True) + objects)
    assert c2s.load_problem(path).y.tolist() == [1, 3]


def test_a_sparse_logical_matrix_is_read(tmp_path):
    mask = scipy.sparse.csc_array(([True], ([5], [7])), shape=(2000, 1000))
    (path := tmp_path / "a.mat").write_bytes(mat_bytes({"X": mask}, do_compression=True))
    assert np.argwhere(read_arrays(path)["X"]).tolist() == [[5, 7]]


def test_an_object_that_is_needed_is_named(tmp_path):
    rest = {name: value for name, value in PROBLEM.items() if name != "user"}
    (path := tmp_path / "a.mat").write_bytes(mat_bytes(rest) + matlab_object("user", "categorical"))
    with pytest.raises(ValueError, match=r"a\.mat: 'user' is a MATLAB categorical"):
        c2s.load_problem(path)


def test_damage_anywhere_in_a_mat_file_is_an_error_and_never_a_crash(tmp_path, capsys):
    whole, path, refused = mat_bytes(PROBLEM), tmp_path / "a.mat", []
    for start in range(128, 208, 8):  # the first variable
        path.write_bytes(whole[:start] + bytes(8) + whole[start + 8 :])
        try:
            c2s.load_problem(path)
        except ValueError:
            refused.append(start)
            assert main(["check", str(path), str(path)]) == 2
            assert "a.mat" in capsys.readouterr().err
    assert 176 in refused  # the tag of its numbers: SciPy 1.17 follows a null pointer
